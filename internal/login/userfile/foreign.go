package userfile

import (
	"bytes"
	"encoding/csv"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
)

// ReadMosquitto reads a Mosquitto password file, of "user:hash" or "user:password".
func ReadMosquitto(path string) ([]User, error) { return readWith(path, parseMosquitto) }

func parseMosquitto(content []byte) ([]User, error) {
	var users []User
	for index, line := range strings.Split(string(content), "\n") {
		if line = strings.TrimSpace(line); line == "" || line[0] == '#' {
			continue
		}
		name, secret, found := strings.Cut(line, ":")
		if !found {
			return nil, fmt.Errorf("line %d is not USER:PASSWORD", index+1)
		}
		user := User{Name: strings.TrimSpace(name)}
		if secret = strings.TrimSpace(secret); secret != "" && secret[0] == '$' && strings.Count(secret, "$") >= 3 {
			user.Password = secret
		} else {
			user.Plain = secret
		}
		if err := user.Check(); err != nil {
			return nil, fmt.Errorf("line %d: %w", index+1, err)
		}
		users = append(users, user)
	}
	return users, check(users)
}

// ReadCSV reads the columns name, password, roles and certificate: in that
// order, or as a first line that starts with one of those words has them.
func ReadCSV(path string) ([]User, error) { return readWith(path, parseCSV) }

var columnNames = map[string]string{
	"name": "name", "user": "name", "username": "name", "password": "password",
	"roles": "roles", "role": "roles", "certificate": "certificate",
}

func parseCSV(content []byte) ([]User, error) {
	reader := csv.NewReader(bytes.NewReader(content))
	reader.FieldsPerRecord = -1
	// Spreadsheets in much of Europe save with semicolons.
	if first, _, _ := bytes.Cut(bytes.TrimSpace(content), []byte("\n")); !bytes.ContainsRune(first, ',') && bytes.ContainsRune(first, ';') {
		reader.Comma = ';'
	}
	columns := []string{"name", "password", "roles", "certificate"}
	var users []User
	for first := true; ; first = false {
		record, err := reader.Read()
		if errors.Is(err, io.EOF) {
			return users, check(users)
		}
		if err != nil {
			return nil, err
		}
		line, _ := reader.FieldPos(0)
		switch {
		case strings.TrimSpace(strings.Join(record, "")) == "":
		case first && columnName(record[0]) != "":
			columns, err = parseHeading(record)
		default:
			var user User
			user, err = parseRecord(columns, record)
			users = append(users, user)
		}
		if err != nil {
			return nil, fmt.Errorf("line %d: %w", line, err)
		}
	}
}

func columnName(heading string) string {
	return columnNames[strings.ToLower(strings.TrimSpace(heading))]
}

func parseHeading(record []string) ([]string, error) {
	var columns []string
	for index, heading := range record {
		column := columnName(heading)
		// A spreadsheet may save empty columns too.
		if strings.TrimSpace(heading) != "" && (column == "" || slices.Contains(columns, column)) {
			return nil, fmt.Errorf("column %d has an unknown or repeated heading; use name, password, roles and certificate", index+1)
		}
		columns = append(columns, column)
	}
	return columns, nil
}

func parseRecord(columns, record []string) (user User, err error) {
	if len(record) > len(columns) {
		return user, fmt.Errorf("it has %d fields for %d columns; put a field that has a comma in double quotes", len(record), len(columns))
	}
	for index, field := range record {
		switch trimmed := strings.TrimSpace(field); columns[index] {
		case "":
			if trimmed != "" {
				return user, fmt.Errorf("column %d has a value and no heading", index+1)
			}
		case "name":
			user.Name = trimmed
		case "password":
			user.Plain = trimmed
		case "roles":
			user.Roles = strings.FieldsFunc(field, func(letter rune) bool { return strings.ContainsRune(" ,;", letter) })
		case "certificate":
			if trimmed != "" {
				user.Certificates = []string{trimmed}
			}
		}
	}
	if user.Plain == "" && user.Certificates == nil {
		return user, errors.New("it has neither a password nor a certificate; the columns are name, password, roles and certificate, parted by commas or semicolons")
	}
	return user, user.Check()
}
