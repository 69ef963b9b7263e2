import java.util.*;
import java.util.concurrent.*;

/**
 * Plays run.py's scenarios on the JDK's ThreadPoolExecutor, and prints what play.c prints. Each deliberate difference
 * is made up for at a comment that starts with DIFFERENCE, and is listed in docs/coming-from-java.md.
 */
public class Play {
    static class Task implements Callable<Void> {
        final CompletableFuture<Void> gate = new CompletableFuture<>();
        final FutureTask<Void> future = new FutureTask<>(this);
        boolean yields, fails, refused;
        volatile boolean started, ended, mustEnd, onCaller, interrupted;

        public Void call() throws Exception {
            onCaller = Thread.currentThread() == main;
            started = true;
            try {
                if (!onCaller && yields) gate.get();
                else if (!onCaller) gate.join();
                interrupted = Thread.currentThread().isInterrupted();
                if (fails) throw new Exception();
                return null;
            } catch (InterruptedException e) {
                interrupted = true;
                throw e;
            } finally {
                ended = true;
            }
        }
    }

    static final Thread main = Thread.currentThread();
    static final List<Task> tasks = new ArrayList<>();
    static final List<Thread> threads = new CopyOnWriteArrayList<>();
    static ThreadPoolExecutor pool;

    static RejectedExecutionHandler policy(int number) {
        return (task, pool) -> {
            // DIFFERENCE every-policy-refuses-after-shutdown
            if (pool.isShutdown() || number == 0) throw new RejectedExecutionException();
            Runnable oldest = pool.getQueue().peek();
            if (number == 1) new ThreadPoolExecutor.CallerRunsPolicy().rejectedExecution(task, pool);
            // DIFFERENCE discard-oldest-with-nothing-queued-discards-the-new-task
            if (number == 3 && oldest != null) new ThreadPoolExecutor.DiscardOldestPolicy().rejectedExecution(task, pool);
            // DIFFERENCE dropped-tasks-are-cancelled
            if (number >= 2) ((Future<?>) (number == 3 && oldest != null ? oldest : task)).cancel(false);
        };
    }

    static boolean isSettled() {
        int running = 0, waiting = 0;
        for (Task task : tasks) {
            if (task.ended ? !task.future.isDone() : task.started && task.mustEnd) return false;
            if (task.started && !task.ended) running++;
            if (!task.started && !task.refused && !task.future.isDone()) waiting++;
        }
        threads.removeIf(thread -> thread.getState() == Thread.State.TERMINATED);
        for (Thread thread : threads)
            if (thread.isInterrupted() || thread.getState() != Thread.State.WAITING && thread.getState() != Thread.State.TIMED_WAITING)
                return false;
        int size = pool.getPoolSize();
        int mayIdle = pool.isShutdown() || waiting > 0 ? 0
                : pool.getKeepAliveTime(TimeUnit.SECONDS) == 0 ? pool.getCorePoolSize() : pool.getMaximumPoolSize();
        // A worker that a setter has woken is off a hand-off queue for an instant, which its state does not show.
        boolean idleOnesWait = !(pool.getQueue() instanceof HandOff) || ((HandOff) pool.getQueue()).getWaitingConsumerCount() == size - running;
        return threads.size() == size && pool.getActiveCount() == running && pool.getQueue().size() == waiting && idleOnesWait
                && (size == running || size <= mayIdle) && pool.isTerminated() == (pool.isShutdown() && size == 0);
    }

    /** Direct hand-off, as SynchronousQueue, but it can tell how many workers wait in it. */
    @SuppressWarnings("serial")
    static class HandOff extends LinkedTransferQueue<Runnable> {
        @Override public boolean offer(Runnable task) { return tryTransfer(task); }
    }

    static String play(String operation, int[] n) {
        Task task = n[0] >= 0 && n[0] < tasks.size() ? tasks.get(n[0]) : null;
        switch (operation) {
            case "new":
                tasks.clear();
                pool = new ThreadPoolExecutor(n[0], n[1], n[4], TimeUnit.SECONDS,
                        n[2] < 0 ? new LinkedBlockingQueue<>() : n[2] == 0 ? new HandOff() : new ArrayBlockingQueue<>(n[2]),
                        body -> { Thread thread = new Thread(body); threads.add(thread); return thread; }, policy(n[3]));
                return "";
            case "submit":
                tasks.add(task = new Task());
                task.yields = n[0] != 0;
                task.fails = n[1] != 0;
                try {
                    pool.execute(task.future);
                    return "accepted";
                } catch (RejectedExecutionException e) {
                    task.refused = true;
                    return pool.isShutdown() ? "shutdown" : "full";
                }
            case "finish":
                if (task.started) task.mustEnd = task.gate.complete(null) || task.mustEnd;
                return "";
            case "cancel":
                if (task.refused || !task.future.cancel(n[1] != 0)) return "0";
                // DIFFERENCE cancel-frees-the-place-in-the-queue
                pool.remove(task.future);
                task.mustEnd |= n[1] != 0 && task.yields;
                return "1";
            case "remove":
                // DIFFERENCE dropped-tasks-are-cancelled
                return pool.remove(task.future) && task.future.cancel(false) ? "1" : "0";
            case "resize":
                if (n[1] >= pool.getCorePoolSize()) pool.setMaximumPoolSize(n[1]);
                pool.setCorePoolSize(n[0]);
                pool.setMaximumPoolSize(n[1]);
                return "";
            case "policy":
                pool.setRejectedExecutionHandler(policy(n[0]));
                return "";
            case "prestart":
                return pool.prestartCoreThread() ? "1" : "0";
            case "shutdown":
                pool.shutdown();
                return "";
            default:
                StringBuilder returned = new StringBuilder();
                for (Runnable unstarted : pool.shutdownNow()) {
                    // DIFFERENCE dropped-tasks-are-cancelled
                    ((Future<?>) unstarted).cancel(false);
                    for (int i = 0; i < tasks.size(); i++) if (tasks.get(i).future == unstarted) returned.append(i).append(',');
                }
                for (Task each : tasks) each.mustEnd |= each.yields;
                return operation.equals("drain") ? returned.toString() : "";
        }
    }

    static char state(Task task) throws InterruptedException {
        if (task.refused) return '-';
        if (!task.future.isDone()) return task.started ? 'R' : 'Q';
        try {
            task.future.get();
            return 'S';
        } catch (ExecutionException e) {
            return 'F';
        } catch (CancellationException e) {
            return 'C';
        }
    }

    public static void main(String[] args) throws Exception {
        StringBuilder out = new StringBuilder();
        for (Scanner in = new Scanner(System.in); in.hasNextLine();) {
            String[] words = in.nextLine().split(" ");
            out.append(play(words[0], Arrays.stream(words).skip(1).mapToInt(Integer::parseInt).toArray()));
            for (long began = System.nanoTime(); !isSettled() || !isSettled(); Thread.yield())
                if (System.nanoTime() - began > 10e9) {
                    System.err.println(out.substring(Math.max(0, out.length() - 600)) + "\nstuck at " + String.join(" ", words) + ": " + pool);
                    Runtime.getRuntime().halt(1);
                }
            out.append(" threads=" + pool.getPoolSize() + " largest=" + pool.getLargestPoolSize() + " active=" + pool.getActiveCount());
            out.append(" queued=" + pool.getQueue().size() + (pool.isTerminated() ? " terminated" : pool.isTerminating() ? " terminating" : " running"));
            for (Task task : tasks)
                out.append(' ').append(state(task)).append(!task.ended ? "" : task.onCaller ? "c" : task.interrupted ? "i" : "w");
            out.append('\n');
        }
        System.out.print(out);
    }
}
