package nats

import (
	"sync"
	"time"

	"github.com/nats-io/nats-server/v2/server"
)

// A client holds its own lock while it waits to add a subscription, and the server lists clients by taking their locks in turn.
// While a hundred of them subscribe as fast as they can, a list therefore takes many seconds, in which they could fill any memory.
// In such a storm each client is asked about by itself, and all at once. That is not the usual way, since each question takes time for every client.
const (
	stormCheckInterval = 10 * time.Millisecond
	// stormSubscriptions is how many must be made for each client, during one list, for that to count as a storm.
	stormSubscriptions = 2
	// stormQuestions bounds the clients that are being asked about at one moment.
	stormQuestions = 512
)

// SubscriptionsMade returns how many subscriptions have ever been made. It takes no time for each connection.
func (s *EmbeddedServer) SubscriptionsMade() uint64 {
	stats, err := s.server.Subsz(nil)
	if err != nil { // It fails only for options that make no sense.
		return 0
	}
	return stats.NumInserts
}

// EachSubscriber calls visit for each client on a socket, with the subjects of its subscriptions.
func (s *EmbeddedServer) EachSubscriber(visit func(client uint64, subjects []string)) {
	for _, conn := range s.subscribers() {
		visit(conn.Cid, conn.Subs)
	}
}

func (s *EmbeddedServer) subscribers() []*server.ConnInfo {
	madeBefore := s.SubscriptionsMade()
	listed := make(chan []*server.ConnInfo, 1)
	go func() { listed <- s.socketClients(server.ConnzOptions{Subscriptions: true}) }()
	for checks := time.Tick(stormCheckInterval); ; {
		select {
		case all := <-listed:
			return all
		case <-checks:
		}
		if s.SubscriptionsMade() > madeBefore+uint64(stormSubscriptions*s.server.NumClients()) {
			return s.subscribersInStorm()
		}
	}
}

func (s *EmbeddedServer) subscribersInStorm() (all []*server.ConnInfo) {
	var asking sync.WaitGroup
	var mu sync.Mutex
	slots := make(chan struct{}, stormQuestions)
	for _, id := range s.connectionIDs() {
		slots <- struct{}{}
		asking.Go(func() {
			found := s.socketClients(server.ConnzOptions{CID: id, Subscriptions: true})
			<-slots
			mu.Lock()
			defer mu.Unlock()
			all = append(all, found...)
		})
	}
	asking.Wait()
	return all
}

// connectionIDs returns the ids of the server's connections, and takes none of their locks.
// Ids are given in order, so it makes a connection to learn the newest, and counts down from there.
func (s *EmbeddedServer) connectionIDs() (ids []uint64) {
	conn, err := s.server.InProcessConn()
	if err != nil { // The server has been shut down.
		return nil
	}
	defer func() { _ = conn.Close() }() // Nothing was written through it.
	newest, _ := readGreeting(conn)     // Without one it is 0, and the next look tries again.
	count := s.server.NumClients()
	for id := newest; id > 0 && len(ids) < count; id-- {
		if s.server.GetClient(id) != nil {
			ids = append(ids, id)
		}
	}
	return ids
}
