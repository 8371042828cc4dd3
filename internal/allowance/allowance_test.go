package allowance

import "testing"

func TestTasksGetTheirBytesInTurn(t *testing.T) {
	a := New(10)
	var order string
	await := func(name string, bytes int) *Claim {
		c := a.Claim(bytes)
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
