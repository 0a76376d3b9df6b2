package main

import (
	"errors"
	"fmt"
	"io"
	"slices"
)

// usage has a value for each of the resources.
type usage [len(resources)]float64

// A resource has levelled off if the last third of the run has a median within a tenth
// and the slack of the middle third's. Peaks depend on which rounds happen to meet.
var resources = [...]struct {
	name        string
	unit, slack float64
}{{"RSS, MiB", 1 << 20, 8}, {"Goroutines", 1, 5}, {"Descriptors", 1, 8}, {"Disk, MiB", 1 << 20, 32}}

func judgeLevels(output io.Writer, history []usage) (growing error) {
	third := len(history) / 3
	if third == 0 {
		return errors.New("there are too few samples")
	}
	fmt.Fprint(output, "\n| Median (peak) | First third | Middle third | Last third |\n|---|--:|--:|--:|\n")
	for index, resource := range resources {
		var medians []float64
		fmt.Fprintf(output, "| %s |", resource.name)
		for part := range slices.Chunk(history[len(history)-3*third:], third) {
			var values []float64
			for _, used := range part {
				values = append(values, used[index]/resource.unit)
			}
			slices.Sort(values)
			medians = append(medians, values[third/2])
			fmt.Fprintf(output, " %.0f (%.0f) |", values[third/2], values[third-1])
		}
		fmt.Fprintln(output)
		if medians[2] > medians[1]*1.1+resource.slack {
			growing = errors.Join(growing, fmt.Errorf("%s has not levelled off", resource.name))
		}
	}
	return growing
}
