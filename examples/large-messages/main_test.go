package main

func Example() {
	main()
	// Output: received 32 MiB, unchanged: true
}
