// Package acceptance tests the built binary with real clients, in the ways that
// do not fit the matrix. Its tests have the build tag interop, and `make
// acceptance` runs them. It is a part of the broker and not for import.
package acceptance
