package subjects

import "strings"

// An Index finds, among many patterns, one that stands for a subject. That takes
// a time that depends on the subject's tokens, and hardly on the number of patterns. The zero value is empty.
type Index[V any] struct {
	next  map[string]*Index[V] // By the next token of a pattern, which may be a wildcard.
	value *V                   // That of the pattern that ends here, or nil.
}

// Put gives a pattern a value, in place of any that it had.
func (x *Index[V]) Put(pattern string, value *V) {
	for token := range strings.SplitSeq(pattern, ".") {
		if x.next == nil {
			x.next = map[string]*Index[V]{}
		}
		if x.next[token] == nil {
			x.next[token] = &Index[V]{}
		}
		x = x.next[token]
	}
	x.value = value
}

// Find returns the value of a pattern that [Matches] a subject, or nil. Of several, it always chooses the same.
func (x *Index[V]) Find(subject string) *V {
	if subject == "" {
		return nil
	}
	if all := x.next[anyRest]; all != nil {
		return all.value
	}
	token, rest, goesOn := strings.Cut(subject, ".")
	found := x.next[token].findRest(rest, goesOn)
	if found != nil || token == anyToken {
		return found
	}
	return x.next[anyToken].findRest(rest, goesOn)
}

// findRest goes on after a token has matched. The index is nil if none has.
func (x *Index[V]) findRest(rest string, goesOn bool) *V {
	switch {
	case x == nil:
		return nil
	case goesOn:
		return x.Find(rest)
	default:
		return x.value
	}
}
