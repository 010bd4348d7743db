// growth GOROUTINES DEPTH: each goroutine calls descend DEPTH times over, so its stack has to grow.
//
// The runtime walks a stack to move it, and dies of a return address that it does not know. It then starts the
// interrupted function again from its first instruction, which is not another call.
package main

import (
	"fmt"
	"os"
	"strconv"
)

//go:noinline
func descend(levels int) int {
	var ballast [64]int
	ballast[levels%64] = 1
	if levels == 1 {
		return 1
	}
	return descend(levels-1) + ballast[levels%64]
}

func main() {
	goroutines, _ := strconv.Atoi(os.Args[1])
	depth, _ := strconv.Atoi(os.Args[2])
	results := make(chan int)
	for i := 0; i < goroutines; i++ {
		go func() { results <- descend(depth) }()
	}
	calls := 0
	for i := 0; i < goroutines; i++ {
		calls += <-results
	}
	fmt.Println("calls", calls)
}
