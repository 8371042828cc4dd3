package client_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"
	"time"

	"github.com/detq/detq/client"
	"github.com/detq/detq/server"
)

func check(err error) {
	if err != nil {
		panic(err)
	}
}

// start runs a queue in this process, with a group "workers" on each topic.
func start(topics ...string) (c *client.Client, stop func()) {
	ctx := context.Background()
	dir, err := os.MkdirTemp("", "detq")
	check(err)
	s, err := server.Start(server.Config{Data: dir})
	check(err)
	c, err = client.Connect(s.URL())
	check(err)
	for _, topic := range topics {
		check(c.CreateTopic(ctx, topic, nil))
		check(c.CreateGroup(ctx, topic, "workers", client.Settings{"backoff": "10ms"}))
	}
	return c, func() { check(errors.Join(c.Close(), s.Stop(ctx), os.RemoveAll(dir))) }
}

func Example() {
	c, stop := start("orders")
	defer stop()
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()

	for _, step := range []string{"placed", "paid", "shipped"} {
		_, err := c.Publish(ctx, client.Message{Topic: "orders", Key: "order-7", Body: []byte(step)})
		check(err)
	}

	// Eight workers, yet one key's messages come in order, also when one of them fails.
	check(c.Consume(ctx, "orders", "workers", func(_ context.Context, d *client.Delivery) error {
		fmt.Printf("%s, attempt %d\n", d.Body, d.Attempt)
		switch {
		case string(d.Body) == "paid" && d.Attempt == 1:
			return errors.New("the bank is busy")
		case string(d.Body) == "shipped":
			cancel()
		}
		return nil
	}, client.WithWorkers(8)))
	// Output:
	// placed, attempt 1
	// paid, attempt 1
	// paid, attempt 2
	// shipped, attempt 1
}

func ExampleClient_PublishAsync() {
	c, stop := start("readings")
	defer stop()
	ctx := context.Background()

	for i := range 10_000 {
		_, err := c.PublishAsync(ctx, client.Message{Topic: "readings", Body: fmt.Append(nil, i)})
		check(err)
	}
	check(c.Flush(ctx)) // All are now confirmed.

	info, err := c.Group(ctx, "readings", "workers")
	check(err)
	fmt.Println(info.Ready)
	// Output: 10000
}

func ExampleClient_Forward() {
	c, stop := start("words", "shouts")
	defer stop()
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	_, err := c.Publish(ctx, client.Message{Topic: "words", Body: []byte("hello")})
	check(err)

	// The handler may run twice for a word, but each word has exactly one shout.
	check(c.Consume(ctx, "words", "workers", func(ctx context.Context, d *client.Delivery) error {
		defer cancel()
		return c.Forward(ctx, d, client.Message{Topic: "shouts", Key: d.Key, Body: []byte(strings.ToUpper(string(d.Body)))})
	}))

	got, err := c.Fetch(context.Background(), "shouts", "workers", client.FetchOptions{Wait: time.Minute})
	check(err)
	fmt.Printf("%s\n", got[0].Body)
	// Output: HELLO
}

func ExampleClient_Fetch() {
	c, stop := start("jobs")
	defer stop()
	ctx := context.Background()
	_, err := c.Publish(ctx, client.Message{Topic: "jobs", Body: []byte("resize"), Delay: 50 * time.Millisecond})
	check(err)

	got, err := c.Fetch(ctx, "jobs", "workers", client.FetchOptions{Max: 100, Wait: time.Minute})
	check(err)
	for _, d := range got {
		fmt.Printf("%s\n", d.Body)
	}
	check(c.Ack(ctx, got...))
	// Output: resize
}

func ExampleRetryable() {
	c, stop := start()
	defer stop()

	_, err := c.Publish(context.Background(), client.Message{Topic: "nowhere"})
	fmt.Println(errors.Is(err, client.ErrTopicNotFound), client.Retryable(err))
	fmt.Println(err)
	// Output:
	// true false
	// topic "nowhere" does not exist; create it with: detq topic create nowhere
}
