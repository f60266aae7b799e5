EXTRA_DIST += examples/c/run.c examples/go/go.mod examples/go/go.sum examples/go/main.go
