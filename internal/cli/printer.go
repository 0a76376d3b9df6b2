package cli

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf16"
	"unicode/utf8"

	"github.com/rivo/uniseg"
	"github.com/spf13/cobra"
	"golang.org/x/term"
)

// maxProseWidth keeps lines readable in a wide window.
const maxProseWidth = 100

// style is the parameter of a terminal's "select graphic rendition".
type style string

const (
	bold   style = "1"
	faint  style = "2"
	green  style = "32"
	yellow style = "1;33"
)

// printer writes a command's results. All that it is given may come from a client,
// so it lets no control character through.
type printer struct {
	output    io.Writer
	wantsJSON bool
	colours   bool
	// width is that of the terminal, or zero if the output is none.
	width int
}

func addJSONFlag(command *cobra.Command) {
	command.Flags().Bool("json", false, "print JSON")
}

func newPrinter(command *cobra.Command) *printer {
	out := &printer{output: command.OutOrStdout()}
	out.wantsJSON, _ = command.Flags().GetBool("json") // false where there is no such flag
	if file, _ := fileOf(out.output); isTerminal(out.output) {
		out.colours = os.Getenv("NO_COLOR") == "" && os.Getenv("TERM") != "dumb"
		if out.width, _, _ = term.GetSize(int(file.Fd())); out.width <= 0 {
			out.width = 80
		}
	}
	return out
}

// plain writes what a terminal would act on, or would not show, as Go would in a string.
func plain(text string) string { return escape(text, "") }

// plainLines is plain for text that keeps its lines.
func plainLines(text string) string { return escape(text, "\n\t") }

func escape(text, spared string) string {
	var escaped strings.Builder
	for len(text) > 0 {
		r, length := utf8.DecodeRuneInString(text)
		if invalid := r == utf8.RuneError && length == 1; !invalid && (unicode.IsGraphic(r) || strings.ContainsRune(spared, r)) {
			escaped.WriteRune(r)
		} else {
			escaped.WriteString(strings.Trim(strconv.Quote(text[:length]), `"`))
		}
		text = text[length:]
	}
	return escaped.String()
}

func (out *printer) line(format string, arguments ...any) {
	fmt.Fprintln(out.output, plain(fmt.Sprintf(format, arguments...)))
}

func (out *printer) styled(look style, text string) string {
	if text = plain(text); !out.colours || look == "" || text == "" {
		return text
	}
	return "\x1b[" + string(look) + "m" + text + "\x1b[0m"
}

// paragraph prints text beside a label. Only a terminal gets it wrapped, so that
// grep finds whole sentences.
func (out *printer) paragraph(labelLook style, label string, look style, text string) {
	indent, lead := uniseg.StringWidth(plain(label)), out.styled(labelLook, label)
	room := max(min(out.width, maxProseWidth)-indent-1, 20)
	var line string
	for word := range strings.SplitSeq(plain(text), " ") {
		if line != "" && out.width > 0 && uniseg.StringWidth(line+word) > room {
			fmt.Fprintln(out.output, lead+out.styled(look, strings.TrimSuffix(line, " ")))
			line, lead = "", strings.Repeat(" ", indent)
		}
		line += word + " "
	}
	fmt.Fprintln(out.output, lead+out.styled(look, strings.TrimSuffix(line, " ")))
}

// table prints rows beneath the first, with the columns of numbers set right.
func (out *printer) table(rows [][]string) {
	widths, wordy := map[int]int{}, map[int]bool{}
	for number, row := range rows {
		for column, cell := range row {
			widths[column] = max(widths[column], uniseg.StringWidth(plain(cell)))
			wordy[column] = wordy[column] || number > 0 && (column == 0 || strings.Trim(cell, "0123456789,") != "")
		}
	}
	for number, row := range rows {
		var line string
		for column, cell := range row {
			padding := strings.Repeat(" ", widths[column]-uniseg.StringWidth(plain(cell)))
			if wordy[column] {
				line += cell + padding + "  "
			} else {
				line += padding + cell + "  "
			}
		}
		look := style("")
		if number == 0 {
			look = bold
		}
		fmt.Fprintln(out.output, out.styled(look, strings.TrimRight(line, " ")))
	}
}

// json prints a value on one line, or indented for a terminal.
func (out *printer) json(value any) error {
	indent := ""
	if out.width > 0 {
		indent = "  "
	}
	text, err := plainJSON(value, indent)
	if err == nil {
		_, err = fmt.Fprintln(out.output, text)
	}
	return err
}

// plainJSON also escapes the controls that JSON allows in a string.
func plainJSON(value any, indent string) (string, error) {
	var encoded bytes.Buffer
	encoder := json.NewEncoder(&encoded)
	encoder.SetEscapeHTML(false)
	encoder.SetIndent("", indent)
	err := encoder.Encode(value)
	var text strings.Builder
	for _, r := range strings.TrimSpace(encoded.String()) {
		if unicode.IsGraphic(r) || r == '\n' {
			text.WriteRune(r)
			continue
		}
		for _, unit := range utf16.AppendRune(nil, r) {
			fmt.Fprintf(&text, `\u%04x`, unit)
		}
	}
	return text.String(), err
}

// result prints value if JSON is wanted, and otherwise a line.
func (out *printer) result(value any, format string, arguments ...any) error {
	if out.wantsJSON {
		return out.json(value)
	}
	out.line(format, arguments...)
	return nil
}
