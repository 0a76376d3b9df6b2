// Package sealed keeps programs from implementing the interfaces of the public
// API, so that those can gain methods. It is a part of the broker and not for import.
package sealed

// Interface is embedded in an interface that only this module implements.
type Interface interface {
	sealed()
}

// Mark is embedded in each implementation.
type Mark struct{}

func (Mark) sealed() {}
