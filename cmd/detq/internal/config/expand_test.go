package config

import (
	"slices"
	"strings"
	"testing"
)

func TestValuesTakeVariables(t *testing.T) {
	t.Setenv("BILLING_SECRET", "s3cret ${NOT_AGAIN}")
	t.Setenv("PEER", "b")
	t.Setenv("MOST", "7")
	for written, want := range map[string]string{
		"${BILLING_SECRET}": "s3cret ${NOT_AGAIN}",
		"$BILLING_SECRET":   "s3cret ${NOT_AGAIN}",
		"${PEER}-${MOST}":   "b-7",
		"pa$$word$PEER":     "pa$$word$PEER",
		"$${PEER}":          "${PEER}",
	} {
		f, err := parse("f", []byte("[[users]]\nsecret = '"+written+"'"), someFlags())
		if err != nil || f.Users[0].Secret != want {
			t.Errorf("%s: got %+v, %v", written, f, err)
		}
	}

	flags := someFlags()
	f, err := parse("f", []byte("join = ['a', '${PEER}']\nmax_connections = '${MOST}'"), flags)
	if err != nil || f.Apply(flags) != nil {
		t.Fatal(err)
	}
	if join, most := flags.Lookup("join").Value.String(), flags.Lookup("max-connections").Value.String(); join != "[a,b]" || most != "7" {
		t.Errorf("got %s and %s", join, most)
	}
	if !slices.Equal(f.Variables, []string{"PEER", "MOST"}) {
		t.Errorf("the file names %v", f.Variables)
	}
}

func TestAMissingVariableIsAnError(t *testing.T) {
	t.Setenv("EMPTY", "")
	for text, want := range map[string]string{
		"[[users]]\nsecret = '${NEVER_SET}'":     "line 2: secret needs the variable NEVER_SET",
		"[[users]]\nsecret = '$S3CRET'":          "line 2: secret has the form $NAME",
		"[[users]]\nsecret = '${EMPTY:-s3cret}'": "not of the form ${NAME}",
		"[[users]]\nsecret = 'a${s3cret'":        "write $${",
		"[[users]]\npublish = ['${NEVER_SET}']":  "publish needs the variable NEVER_SET",
		"cluster_key_file = '${EMPTY}'":          "line 1: cluster_key_file needs the variable EMPTY",
	} {
		_, err := parse("f", []byte(text), someFlags())
		if err == nil || !strings.Contains(err.Error(), want) || strings.Contains(strings.ToLower(err.Error()), "s3cret") {
			t.Errorf("%q: got %v, want %q", text, err, want)
		}
	}
}
