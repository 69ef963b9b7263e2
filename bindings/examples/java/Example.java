import static java.lang.foreign.ValueLayout.*;

import java.lang.foreign.*;
import java.lang.invoke.*;
import java.util.Map;
import java.util.concurrent.*;
import java.util.concurrent.atomic.AtomicLong;

/** Java tasks on a native pool. With JDK 25: java --enable-native-access=ALL-UNNAMED Example.java libfuturetask.so */
public class Example {
    static final int OK = 0, TIMEOUT = 1, FAILED = 3, INTERRUPTED = 4;
    static final long MILLISECOND = 1_000_000, FOREVER = Long.MAX_VALUE;
    static final Linker LINKER = Linker.nativeLinker();
    static SymbolLookup library;

    /** C cannot hold an object, so a task's context is its key here. Handles are tokens, so they are longs too. */
    static final Map<Long, Callable<Long>> contexts = new ConcurrentHashMap<>();
    static final AtomicLong keys = new AtomicLong();

    static int run(long key, MemorySegment result) {
        try {
            result.reinterpret(Long.BYTES).set(JAVA_LONG, 0, contexts.get(key).call());
            return 0;
        } catch (Throwable failure) { // none may reach C
            return 1;
        }
    }

    static void drop(long key) { contexts.remove(key); }

    static MemorySegment upcall(String name, FunctionDescriptor type) throws Exception {
        return LINKER.upcallStub(MethodHandles.lookup().findStatic(Example.class, name, type.toMethodType()), type, Arena.global());
    }

    /** A real binding would make each handle once, or have jextract do it. */
    static Object call(ValueLayout returns, String name, Object... arguments) {
        var layouts = java.util.Arrays.stream(arguments)
                .map(value -> value instanceof Long ? JAVA_LONG : value instanceof Boolean ? JAVA_BOOLEAN : ADDRESS);
        var type = FunctionDescriptor.of(returns, layouts.toArray(MemoryLayout[]::new));
        try {
            return LINKER.downcallHandle(library.findOrThrow(name), type).invokeWithArguments(arguments);
        } catch (Throwable failure) {
            throw new IllegalStateException(failure);
        }
    }

    static int status(String name, Object... arguments) { return (int) call(JAVA_INT, name, arguments); }

    static void expect(boolean holds, String what) {
        if (!holds) throw new AssertionError(what);
        System.out.println(what);
    }

    public static void main(String[] args) throws Exception {
        library = SymbolLookup.libraryLookup(java.nio.file.Path.of(args[0]), Arena.global());
        var run = upcall("run", FunctionDescriptor.of(JAVA_INT, JAVA_LONG, ADDRESS));
        var drop = upcall("drop", FunctionDescriptor.ofVoid(JAVA_LONG));
        var out = Arena.ofAuto().allocate(JAVA_LONG);
        long pool = (long) call(JAVA_LONG, "pool_new", 2L);
        java.util.function.ToLongFunction<Callable<Long>> submit = task -> {
            long key = keys.incrementAndGet();
            contexts.put(key, task);
            if (status("pool_submit_full", pool, run, key, drop, MemorySegment.NULL, out) != OK) {
                contexts.remove(key); // a refused context is still ours
                throw new RejectedExecutionException();
            }
            return out.get(JAVA_LONG, 0);
        };

        long answer = submit.applyAsLong(() -> 6L * 7);
        expect(status("future_get", answer, out) == OK && out.get(JAVA_LONG, 0) == 42, "a result");
        long failing = submit.applyAsLong(() -> { throw new Exception(); });
        expect(status("future_get", failing, out) == FAILED, "a failure");

        var started = new CountDownLatch(1);
        var wokenBy = new CompletableFuture<Integer>();
        long sleeper = submit.applyAsLong(() -> {
            started.countDown();
            wokenBy.complete(status("pool_sleep", FOREVER));
            return 0L;
        });
        started.await();
        expect(status("future_get_timeout", sleeper, 10 * MILLISECOND, out) == TIMEOUT, "a timeout");
        expect((boolean) call(JAVA_BOOLEAN, "future_cancel", sleeper, true) && wokenBy.get() == INTERRUPTED, "an interrupt");

        for (long future : new long[] {answer, failing, sleeper}) status("future_release", future);
        expect(status("pool_free", pool) == OK && contexts.isEmpty(), "every context released");
    }
}
