package cli

import (
	"errors"
	"fmt"
	"strconv"
	"strings"

	"github.com/agnivade/levenshtein"
	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/detq/detq/internal/api"
)

// maxTypoDistance is how many edits a mistyped name may be from the one that is suggested for it.
const maxTypoDistance = 2

// verbAliases are the names that the nats tool and Docker have for our verbs. They work just as the verbs do.
var verbAliases = map[string][]string{
	"list": {"ls"}, "show": {"info"}, "status": {"info"}, "delete": {"rm"}, "remove": {"rm"},
}

// commandSynonyms are what people may try for a command. They do not run it, but get it suggested.
var commandSynonyms = map[string][]string{
	"topic":   {"topics", "queue", "stream", "ls", "list", "info", "rm"},
	"group":   {"groups", "consumer"},
	"cluster": {"status"},
	"pub":     {"publish", "send", "produce"},
	"consume": {"sub", "subscribe", "receive"},
	"create":  {"add", "new"},
	"update":  {"edit", "set"},
	"show":    {"get", "describe"},
	"delete":  {"remove"},
}

// noun returns a command, such as "topic", that only groups its verbs.
func noun(name, short string, verbs ...*cobra.Command) *cobra.Command {
	cmd := &cobra.Command{
		Use: name, Short: short, SuggestionsMinimumDistance: maxTypoDistance,
		// Without these, cobra takes a mistyped verb for a request for help, and exits 0.
		Args: unknownVerb, RunE: func(cmd *cobra.Command, _ []string) error { return cmd.Help() },
	}
	for _, verb := range verbs {
		verb.Aliases = verbAliases[verb.Name()]
		verb.SuggestFor = commandSynonyms[verb.Name()]
	}
	cmd.AddCommand(verbs...)
	return cmd
}

// unknownVerb returns an error if a noun has arguments, which means that the first is none of its verbs.
// It is worded as cobra words the same mistake in the first word.
func unknownVerb(noun *cobra.Command, args []string) error {
	if len(args) == 0 {
		return nil
	}
	return fmt.Errorf("unknown command %q for %q%s", args[0], noun.CommandPath(), didYouMean(noun.SuggestionsFor(args[0])))
}

// explainFlagError says what a flag takes. It suggests flags for an unknown one, unless it is unknown only because the verb before it is mistyped.
func explainFlagError(cmd *cobra.Command, err error) error {
	if invalid, ok := errors.AsType[*pflag.InvalidValueError](err); ok {
		return explainBadNumber(invalid)
	}
	unknown, ok := errors.AsType[*pflag.NotExistError](err)
	if !ok {
		return err
	}
	if cmd.HasSubCommands() && cmd.Flags().NArg() > 0 {
		return unknownVerb(cmd, cmd.Flags().Args())
	}
	var similar []string
	cmd.Flags().VisitAll(func(flag *pflag.Flag) {
		typed := unknown.GetSpecifiedName()
		distance := levenshtein.ComputeDistance(typed, flag.Name)
		isTypo := distance <= maxTypoDistance && distance < len(typed)
		if isTypo && !flag.Hidden {
			similar = append(similar, "--"+flag.Name)
		}
	})
	return fmt.Errorf("%w%s", err, didYouMean(similar))
}

// explainBadNumber replaces the words of package strconv, which name no remedy.
func explainBadNumber(err *pflag.InvalidValueError) error {
	flag := err.GetFlag()
	wanted := map[string]string{
		"int": "a whole number", "uint": "a whole number from 0", "uint64": "a whole number from 0",
		"float64": "a number", "bool": "true or false",
	}
	want, isPlain := wanted[flag.Value.Type()]
	number, isNumber := errors.AsType[*strconv.NumError](err)
	if !isPlain || !isNumber {
		return err
	}
	if errors.Is(number, strconv.ErrRange) {
		want = "a number with fewer digits"
	}
	return fmt.Errorf("--%s is %s; give %s", flag.Name, api.Quote(err.GetValue()), want)
}

func didYouMean(names []string) string {
	if len(names) == 0 {
		return ""
	}
	return "\n\nDid you mean this?\n\t" + strings.Join(names, "\n\t")
}
