package matrix

import (
	_ "embed"
	"encoding/xml"
	"fmt"
	"html/template"
	"io"
	"strings"
	"text/tabwriter"
	"time"
)

// maxPrintedFailures keeps the grid in sight. The files have every failure.
const maxPrintedFailures = 40

// Report is the outcome of a run.
type Report struct {
	Broker             string
	Senders, Receivers []string
	Scenarios          []Scenario
	Results            Results
	Duration           time.Duration
}

// Results is some of a run's cells.
type Results []*Result

func (results Results) where(keep func(*Result) bool) (kept Results) {
	for _, result := range results {
		if keep(result) {
			kept = append(kept, result)
		}
	}
	return kept
}

// With returns the cells of that status.
func (results Results) With(status Status) Results {
	return results.where(func(result *Result) bool { return result.Status == status })
}

// In returns the cells of that scenario.
func (results Results) In(scenario string) Results {
	return results.where(func(result *Result) bool { return result.Scenario == scenario })
}

// Between returns the cells of that pair.
func (results Results) Between(sender, receiver string) Results {
	return results.where(func(result *Result) bool { return result.Sender == sender && result.Receiver == receiver })
}

// Score is the cells that passed over those that ran.
func (results Results) Score() string {
	passed, failed := len(results.With(Passed)), len(results.With(Failed))
	if passed+failed == 0 {
		return "-"
	}
	return fmt.Sprintf("%d/%d", passed, passed+failed)
}

// Tally is the closing line of a run.
func (results Results) Tally() string {
	tally := fmt.Sprintf("%d passed, %d failed", len(results.With(Passed)), len(results.With(Failed)))
	if skipped := len(results.With(Skipped)); skipped > 0 {
		tally += fmt.Sprintf(", %d skipped", skipped)
	}
	return tally
}

// Reasons returns the different reasons, in the order of their first cells.
func (results Results) Reasons() (reasons []string) {
	seen := map[string]bool{"": true}
	for _, result := range results {
		if !seen[result.Reason] {
			seen[result.Reason] = true
			reasons = append(reasons, result.Reason)
		}
	}
	return reasons
}

func (result *Result) String() string {
	return fmt.Sprintf("%s, %s to %s: %s", result.Scenario, result.Sender, result.Receiver, result.Reason)
}

// Text returns the first failures, a line for each scenario and the grid.
func (report *Report) Text() string {
	var text strings.Builder
	failures := report.Results.With(Failed)
	for _, failure := range failures[:min(len(failures), maxPrintedFailures)] {
		fmt.Fprintln(&text, "FAIL", failure)
	}
	if len(failures) > maxPrintedFailures {
		fmt.Fprintf(&text, "and %d more in the report\n", len(failures)-maxPrintedFailures)
	}

	table := tabwriter.NewWriter(&text, 0, 0, 2, ' ', 0)
	fmt.Fprintf(table, "\n%s, in %v\n\nscenario\tpassed\tnot run\n", report.Broker, report.Duration.Round(time.Second))
	for _, scenario := range report.Scenarios {
		results := report.Results.In(scenario.Name)
		fmt.Fprintf(table, "%s\t%s", scenario.Name, results.Score())
		notRun := append(results.With(Inexpressible), results.With(Skipped)...)
		fmt.Fprintf(table, "\t%d", len(notRun))
		if len(notRun) > 0 {
			fmt.Fprintf(table, ": %s", strings.Join(notRun.Reasons(), "; "))
		}
		fmt.Fprintln(table)
	}
	fmt.Fprintf(table, "\nsender \\ receiver\t%s\n", strings.Join(report.Receivers, "\t"))
	for _, sender := range report.Senders {
		fmt.Fprint(table, sender)
		for _, receiver := range report.Receivers {
			results := report.Results.Between(sender, receiver)
			fmt.Fprint(table, "\t", results.Score())
			if len(results.With(Failed)) > 0 {
				fmt.Fprint(table, " !")
			}
		}
		fmt.Fprintln(table)
	}
	table.Flush()
	return text.String()
}

//go:embed report.html
var page string

// WriteHTML writes a page that needs no other file.
func (report *Report) WriteHTML(output io.Writer) error {
	return template.Must(template.New("report").Parse(page)).Execute(output, report)
}

// WriteJUnit writes a test suite for each scenario, with a test case for each pair.
func (report *Report) WriteJUnit(output io.Writer) error {
	type note struct {
		Message string `xml:"message,attr"`
	}
	type testCase struct {
		Class   string `xml:"classname,attr"`
		Name    string `xml:"name,attr"`
		Seconds string `xml:"time,attr"`
		Failure *note  `xml:"failure"`
		Skipped *note  `xml:"skipped"`
	}
	type testSuite struct {
		Name     string     `xml:"name,attr"`
		Tests    int        `xml:"tests,attr"`
		Failures int        `xml:"failures,attr"`
		Skipped  int        `xml:"skipped,attr"`
		Cases    []testCase `xml:"testcase"`
	}
	document := struct {
		XMLName xml.Name    `xml:"testsuites"`
		Name    string      `xml:"name,attr"`
		Suites  []testSuite `xml:"testsuite"`
	}{Name: report.Broker}
	for _, scenario := range report.Scenarios {
		suite := testSuite{Name: scenario.Name}
		for _, result := range report.Results.In(scenario.Name) {
			entry := testCase{Class: scenario.Name, Name: result.Sender + " to " + result.Receiver, Seconds: fmt.Sprintf("%.3f", result.Duration.Seconds())}
			suite.Tests++
			switch result.Status {
			case Failed:
				entry.Failure = &note{result.Reason}
				suite.Failures++
			case Inexpressible, Skipped:
				entry.Skipped = &note{result.Reason}
				suite.Skipped++
			}
			suite.Cases = append(suite.Cases, entry)
		}
		document.Suites = append(document.Suites, suite)
	}
	if _, err := io.WriteString(output, xml.Header); err != nil {
		return err
	}
	encoder := xml.NewEncoder(output)
	encoder.Indent("", " ")
	return encoder.Encode(document)
}
