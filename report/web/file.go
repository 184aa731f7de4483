package web

import (
	"bytes"
	"compress/gzip"
	"crypto/sha256"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"html/template"
	"io"
	"io/fs"
	"path"
	"strings"

	"oprof/report/query"
)

// FileOptions adjusts [WriteFile].
type FileOptions struct {
	// Sources adds the sampled lines of source files, and those around them.
	Sources bool
	// SourceDirs is as in [Config].
	SourceDirs []string
}

// indexFields fills page/index.html. A served page has a Base, and a file all the rest.
type indexFields struct {
	Base            string
	Icon, Style     template.URL
	ImportMap, Data template.HTML
	ImportMapHash   string
}

// WriteFile writes the page and the request's samples as one HTML document that needs
// no server. It tells the request's Inform what is in it, as the document tells its reader.
func WriteFile(w io.Writer, r *query.Request, o FileOptions) error {
	data, err := readFileData(r, o)
	if err != nil {
		return err
	}
	fields, err := embedPage()
	if err != nil {
		return err
	}
	var packed bytes.Buffer
	zipped, _ := gzip.NewWriterLevel(&packed, gzip.BestCompression) // the level is valid
	if err := json.NewEncoder(zipped).Encode(data); err != nil {
		return err
	}
	if err := zipped.Close(); err != nil {
		return err
	}
	// No name is in the document as text, so none can end an element.
	fields.Data = script(`id="data" type="application/gzip"`, base64.StdEncoding.EncodeToString(packed.Bytes()))
	return index.Execute(w, fields)
}

// embedPage turns the page's files into data: addresses. A module cannot import
// relative to one, so an import map gives each a name.
func embedPage() (indexFields, error) {
	var fields indexFields
	files, err := fs.Glob(pageFiles, "page/*")
	if err != nil {
		return fields, err
	}
	modules := map[string]template.URL{}
	for _, file := range files {
		text, err := pageFiles.ReadFile(file)
		if err != nil {
			return fields, err
		}
		switch path.Ext(file) {
		case ".js":
			source := strings.ReplaceAll(string(text), "from './", "from 'oprof/")
			modules["oprof/"+path.Base(file)] = dataURL("text/javascript", []byte(source))
		case ".css":
			fields.Style = dataURL("text/css", text)
		case ".svg":
			fields.Icon = dataURL("image/svg+xml", text)
		}
	}
	importMap, err := json.Marshal(map[string]any{"imports": modules})
	hash := sha256.Sum256(importMap)
	fields.ImportMap = script(`type="importmap"`, string(importMap))
	fields.ImportMapHash = "sha256-" + base64.StdEncoding.EncodeToString(hash[:])
	return fields, err
}

func dataURL(kind string, content []byte) template.URL {
	return template.URL("data:" + kind + ";charset=utf-8;base64," + base64.StdEncoding.EncodeToString(content))
}

// script makes an element of text that holds no markup.
func script(attributes, text string) template.HTML {
	return template.HTML(fmt.Sprintf("<script %s>%s</script>", attributes, text))
}
