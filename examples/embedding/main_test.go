package main

func Example() {
	main()
	// Output: greeting: HELLO
}
