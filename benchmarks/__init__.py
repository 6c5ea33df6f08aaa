"""`make bench`: Octavo through gRPC, in turn with the best peer. See docs/performance.md."""
