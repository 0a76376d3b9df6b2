// Package console is the web console: static files that talk to the admin API. It
// is a part of the broker and not for import.
package console

import (
	"embed"
	"io/fs"
	"net/http"
)

//go:embed files/*.html files/*.css files/*.js files/*.svg
var embedded embed.FS

// Handler serves the files.
func Handler() http.Handler {
	// The name is valid, so this cannot fail.
	files, _ := fs.Sub(embedded, "files")
	return http.FileServerFS(files)
}
