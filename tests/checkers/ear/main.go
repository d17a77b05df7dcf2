// Command ear verifies a token with Veraison's library, and prints what that read from it.
//
//	ear JWK_SET TOKEN
package main

import (
	"encoding/json"
	"log"
	"os"

	"github.com/lestrrat-go/jwx/v2/jwa"
	"github.com/lestrrat-go/jwx/v2/jwk"
	"github.com/veraison/ear"
)

func main() {
	keys, err := jwk.ParseString(os.Args[1])
	if err != nil {
		log.Fatal(err)
	}
	key, _ := keys.Key(0)
	var result ear.AttestationResult
	if err := result.Verify([]byte(os.Args[2]), jwa.ES256, key); err != nil {
		log.Fatal(err)
	}
	// Only this also checks the profile.
	_, invalid := result.MarshalJSON()
	found := map[string]any{"claims": result.AsMap(), "valid": invalid == nil}
	if err := json.NewEncoder(os.Stdout).Encode(found); err != nil {
		log.Fatal(err)
	}
}
