package main

func Example() {
	main()
	// Output:
	// page: kept [1 2 3 4 5], refused []
	// block: kept [1 2 3], refused [4 5]
	// drop: kept [1 2 3], refused []
	// fail: kept [1 2 3], refused [4 5]
}
