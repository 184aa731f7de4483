//go:build large

package main

import (
	"encoding/json"
	"go/types"
	"html/template"
	"net/http"
	"os"
)

// Referring to these links several megabytes of the standard library.
func init() {
	if len(os.Args) > 1 {
		_ = template.Must(template.New("").Parse("")).Execute(os.Stdout, []any{http.ListenAndServeTLS, http.Get, json.Marshal, json.Unmarshal, types.NewChecker})
	}
}
