// Translates its argument. See docs/api.md for how to generate the stubs and run it.
package main

import (
	"context"
	"flag"
	"fmt"
	"log"
	"time"

	"google.golang.org/grpc"

	octavov1 "octavo/v1"
)

func main() {
	server := flag.String("server", "127.0.0.1:50051", "the server's address")
	flag.Parse()

	// These two also work in old releases of grpc-go. From 1.63, prefer NewClient.
	connection, err := grpc.Dial(*server, grpc.WithInsecure())
	if err != nil {
		log.Fatal(err)
	}
	defer connection.Close()

	ctx, cancel := context.WithTimeout(context.Background(), 30*time.Second)
	defer cancel()
	text := &octavov1.Prompt_Text{Text: "translate English to German: " + flag.Arg(0)}
	reply, err := octavov1.NewInferenceServiceClient(connection).Generate(ctx,
		&octavov1.GenerateRequest{Prompts: []*octavov1.Prompt{{Content: text}}})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(reply.Sequences[0].Text)
}
