// Package crash kills the real binary under durable load and checks what it kept.
// It has only tests, and is not for import.
package crash
