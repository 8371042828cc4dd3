module github.com/detq/detq

go 1.26.0

require (
	github.com/tidwall/btree v1.8.2
	go.etcd.io/raft/v3 v3.7.0
)

require (
	github.com/stretchr/testify v1.12.1 // indirect
	google.golang.org/protobuf v1.36.11 // indirect
)
