package cli

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"strconv"
	"strings"
	"text/tabwriter"
	"time"
	"unicode"

	"github.com/spf13/cobra"

	"github.com/detq/detq/internal/api"
)

// notef writes a line to standard error. If that fails there is nowhere to say so.
func notef(format string, args ...any) { _, _ = fmt.Fprintf(os.Stderr, format+"\n", args...) }

func wantsJSON(cmd *cobra.Command) bool {
	wanted, _ := cmd.Flags().GetBool("json")
	return wanted
}

// A table is text for people. Tabs in its lines become aligned columns.
type table struct{ text bytes.Buffer }

func (t *table) linef(format string, args ...any) { fmt.Fprintf(&t.text, format+"\n", args...) }

// show prints a result: as JSON if that is asked for, otherwise as describe writes it.
func show[T any](cmd *cobra.Command, result T, describe func(*table)) error {
	if wantsJSON(cmd) {
		_, err := os.Stdout.Write(append(api.MustMarshal(result), '\n'))
		return err
	}
	var t table
	describe(&t)
	w := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
	if _, err := t.text.WriteTo(w); err != nil {
		return err
	}
	return w.Flush()
}

// printMessages writes each body, or with --json each message, on a line.
func printMessages(ctx context.Context, cmd *cobra.Command, messages []api.Message) error {
	var out []byte
	asJSON := wantsJSON(cmd)
	for _, m := range messages {
		if asJSON {
			out = append(out, api.MustMarshal(m)...)
		} else {
			out = append(out, m.Body...)
		}
		out = append(out, '\n')
	}
	return unlessStuck(ctx, func() error {
		_, err := os.Stdout.Write(out)
		return err
	})
}

// unlessStuck does I/O that may block for ever. Once ctx has ended, it waits only a moment more.
func unlessStuck(ctx context.Context, io func() error) error {
	done := make(chan error, 1)
	go func() { done <- io() }()
	select {
	case err := <-done:
		return err
	case <-ctx.Done():
	}
	select {
	case err := <-done:
		return err
	case <-time.After(500 * time.Millisecond):
		return errors.New("interrupted")
	}
}

func list(names []string) string { return cmp.Or(strings.Join(names, ", "), "-") }

// cell makes a user's text safe to stand in a table on a terminal.
func cell(text string) string {
	if strings.ContainsFunc(text, func(r rune) bool { return !unicode.IsPrint(r) }) {
		return strconv.Quote(text)
	}
	return cmp.Or(text, "-")
}

func span(seconds float64) time.Duration {
	d := time.Duration(seconds * float64(time.Second))
	if d >= time.Minute {
		return d.Round(time.Second)
	}
	return d.Round(time.Millisecond)
}

func plural[N int | uint64](n N, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	return fmt.Sprintf("%d %ss", n, noun)
}
