package main

func Example() {
	main()
	// Unordered output:
	// north went to one worker as [placed paid shipped]
	// south went to one worker as [placed paid shipped]
	// west went to one worker as [placed paid shipped]
}
