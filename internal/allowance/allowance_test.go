package allowance

import "testing"

func TestTasksGetTheirBytesInTurn(t *testing.T) {
	a := New(10)
	var order string
	await := func(name string, bytes int) *Claim {
		c := a.Claim("", bytes)
		c.Await(func() { order += name })
		return c
	}
	expect := func(want string, used int) {
		t.Helper()
		a.Grant()
		if order != want || a.Used() != used {
			t.Fatalf("%q have run with %d bytes in use; want %q with %d", order, a.Used(), want, used)
		}
	}
	first := await("a", 6)
	huge := await("b", 50)
	withdrawn := await("c", 1)
	await("d", 4) // It would fit, but must not overtake.
	expect("a", 6)

	withdrawn.Release()
	first.Release()
	first.Release()
	expect("ab", 50)

	huge.Shrink(6)
	expect("abd", 10)
}

func TestPartiesTakeTurns(t *testing.T) {
	a := New(1)
	var order Party
	var running *Claim
	for _, party := range []Party{"a", "a", "a", "a", "b", "c", "b"} {
		c := a.Claim(party, 1)
		c.Await(func() {
			order += party
			running = c
		})
	}
	for a.AnyWaiting() {
		running.Release()
		a.Grant()
	}
	if order != "aabcaba" {
		t.Errorf("the order is %s", order)
	}
}

func TestAGreedyPartyLeavesRoomForTheNext(t *testing.T) {
	total := 0
	for _, want := range []int{448, 56, 7} {
		own := 0
		for IsFair(own+1, total+1, 512, 7) {
			own++
			total++
		}
		if own != want {
			t.Errorf("a party gets %d, want %d", own, want)
		}
	}
}
