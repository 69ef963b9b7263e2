// Go tasks on a native pool. With futuretask installed: go run .
package main

/*
#cgo pkg-config: futuretask
#include <futuretask.h>

extern int runTask(uintptr_t, intptr_t *);
extern void dropTask(uintptr_t);

// Go must not keep a plain number in a pointer, so the casts are made here.
static int run(void *ctx, void **result) { return runTask((uintptr_t)ctx, (intptr_t *)result); }
static void drop(void *ctx) { dropTask((uintptr_t)ctx); }
static pool_status submit(pool_t *pool, uintptr_t ctx, future_t **future) {
    return pool_submit_full(pool, run, (void *)ctx, drop, NULL, future);
}
static pool_status get(future_t *future, int64_t timeout, intptr_t *result) {
    return future_get_timeout(future, timeout, (void **)result);
}
*/
import "C"

import (
	"fmt"
	"log"
	"runtime/cgo"
	"sync/atomic"
	"time"
)

// A task gives a value, and an error code that is 0 for success.
type task func() (int, int)

var contexts atomic.Int32

//export runTask
func runTask(ctx C.uintptr_t, result *C.intptr_t) (code C.int) {
	defer func() {
		if recover() != nil { // no panic may reach C
			code = -1
		}
	}()
	value, failure := cgo.Handle(ctx).Value().(task)()
	*result = C.intptr_t(value)
	return C.int(failure)
}

//export dropTask
func dropTask(ctx C.uintptr_t) {
	cgo.Handle(ctx).Delete()
	contexts.Add(-1)
}

func submit(pool *C.pool_t, body task) (future *C.future_t) {
	contexts.Add(1)
	// A goroutine may change threads between calls, so it uses statuses and not pool_last_error.
	if status := C.submit(pool, C.uintptr_t(cgo.NewHandle(body)), &future); status != C.POOL_OK {
		log.Fatal(C.GoString(C.pool_strerror(status)))
	}
	return future
}

func expect(holds bool, what string) {
	if !holds {
		log.Fatal("expected ", what)
	}
	fmt.Println(what)
}

func main() {
	pool := C.pool_new(2)
	var result C.intptr_t

	answer := submit(pool, func() (int, int) { return 6 * 7, 0 })
	expect(C.get(answer, C.POOL_FOREVER, &result) == C.POOL_OK && result == 42, "a result")
	failing := submit(pool, func() (int, int) { panic("on purpose") })
	expect(C.get(failing, C.POOL_FOREVER, nil) == C.POOL_FAILED && C.future_error(failing) == -1, "a failure")

	started, wokenBy := make(chan bool), make(chan C.pool_status)
	sleeper := submit(pool, func() (int, int) {
		close(started)
		wokenBy <- C.pool_sleep(C.POOL_FOREVER)
		return 0, 0
	})
	<-started
	expect(C.get(sleeper, C.int64_t(10*time.Millisecond), nil) == C.POOL_TIMEOUT, "a timeout")
	expect(bool(C.future_cancel(sleeper, true)) && <-wokenBy == C.POOL_INTERRUPTED, "an interrupt")

	for _, future := range []*C.future_t{answer, failing, sleeper} {
		C.future_release(future)
	}
	expect(C.pool_free(pool) == C.POOL_OK && contexts.Load() == 0, "every context released")
}
