package main

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"net"
	"strings"
	"sync"
	"sync/atomic"
)

// subscribeInStorm has some clients each make thousands of subscriptions at the same moment.
func subscribeInStorm(ctx context.Context, r *rig, clients int) (string, error) {
	if err := r.begin(ctx); err != nil {
		return "", err
	}
	var subscribing sync.WaitGroup
	var served atomic.Int64
	var dialer net.Dialer
	for client := range clients {
		conn, err := dialer.DialContext(ctx, "tcp", r.nodes[0].Listen)
		if err != nil {
			return "", err
		}
		defer func() { _ = conn.Close() }()
		subscribing.Go(func() {
			if subscribeToMany(conn, client) == nil {
				served.Add(1)
			}
		})
	}
	subscribing.Wait()
	return fmt.Sprintf("%d of %d clients made all their subscriptions before any hang-up", served.Load(), clients), nil
}

// subscribeToMany returns when the server has taken all the subscriptions, or has hung up.
func subscribeToMany(conn net.Conn, client int) error {
	const subscriptions = 9000
	var text strings.Builder
	for i := range subscriptions {
		fmt.Fprintf(&text, "SUB inbox.%d.%d %d\r\n", client, i, i)
	}
	if _, err := fmt.Fprintf(conn, "CONNECT {\"verbose\":false}\r\n%sPING\r\n", &text); err != nil {
		return err
	}
	for lines := bufio.NewScanner(conn); lines.Scan(); {
		if lines.Text() == "PONG" {
			return nil
		}
	}
	return errors.New("the node has hung up")
}
