package config

import (
	"reflect"
	"strings"
	"testing"
)

func TestUnknownVariablesAreToldFromKubernetes(t *testing.T) {
	known := []string{"DETQ_LISTEN", "DETQ_TLSCERT", "DETQ_TLSCA", "DETQ_ENCRYPTION_KEY_FILE", "DETQ_HTTP", "DETQ_VERBOSE"}
	environment := strings.Fields(`HOME=/ DETQ_LISTEN=a DETQ_LISTN=a DETQ_TLS_CERT=a DETQ_ENCRYPTION_KEY=a DETQ_VERSION=1 DETQ_HTP= DETQ_SERVER=a
		DETQ_PORT=a DETQ_PORT_4222_TCP=a DETQ_PORT_4222_TCP_ADDR=a DETQ_SERVICE_HOST=a DETQ_SERVICE_PORT_NATS=a DETQ_HTTP_PORT=a DETQ_HTTP_SERVICE_HOST=a`)
	want := []UnknownVariable{
		{"DETQ_ENCRYPTION_KEY", "DETQ_ENCRYPTION_KEY_FILE"}, {"DETQ_LISTN", "DETQ_LISTEN"}, {"DETQ_TLS_CERT", "DETQ_TLSCERT"}, {"DETQ_VERSION", ""},
	}
	if got := UnknownVariables(environment, known); !reflect.DeepEqual(got, want) {
		t.Errorf("got %v", got)
	}
}
