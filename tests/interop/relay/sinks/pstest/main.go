// Serves Google's Pub/Sub emulator, pstest, at the first address, and controls it over HTTP at the second.
package main

import (
	"encoding/json"
	"log"
	"net/http"
	"os"
	"slices"
	"sync/atomic"

	"cloud.google.com/go/pubsub/v2/apiv1/pubsubpb"
	"cloud.google.com/go/pubsub/v2/pstest"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

// gate turns every other publish away while it is flaky.
type gate struct {
	flaky             atomic.Bool
	calls, turnedAway atomic.Int64
}

func (g *gate) React(any) (bool, any, error) {
	if g.flaky.Load() && g.calls.Add(1)%2 == 0 {
		g.turnedAway.Add(1)
		return true, (*pubsubpb.PublishResponse)(nil), status.Error(codes.ResourceExhausted, "over the quota")
	}
	return false, nil, nil
}

func main() {
	var publishes gate
	reactor := pstest.ServerReactorOption{FuncName: "Publish", Reactor: &publishes}
	server := pstest.NewServerWithAddress(os.Args[1], reactor)

	http.HandleFunc("PUT /topics/{name...}", func(_ http.ResponseWriter, r *http.Request) {
		if _, err := server.GServer.CreateTopic(r.Context(), &pubsubpb.Topic{Name: r.PathValue("name")}); err != nil {
			log.Fatal(err)
		}
	})
	http.HandleFunc("GET /topics/{name...}", func(w http.ResponseWriter, r *http.Request) {
		isOthers := func(m *pstest.Message) bool { return m.Topic != r.PathValue("name") }
		json.NewEncoder(w).Encode(slices.DeleteFunc(server.Messages(), isOthers))
	})
	http.HandleFunc("PUT /flaky/{on}", func(w http.ResponseWriter, r *http.Request) {
		publishes.flaky.Store(r.PathValue("on") == "true")
		json.NewEncoder(w).Encode(publishes.turnedAway.Load())
	})
	log.Fatal(http.ListenAndServe(os.Args[2], nil))
}
