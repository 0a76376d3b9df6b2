// Package crash kills the real binary under durable load and checks what it kept.
// It has only tests. It is a part of the broker and not for import.
package crash
