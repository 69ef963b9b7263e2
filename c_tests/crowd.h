/* Threads that contend for one pool's lock, and a way to have them sleep in it.
 *
 * A lock is held so briefly that its waiters sleep only if the holder loses its CPU. So one thread, the hog, is stalled
 * in a signal handler at random places, until one of them is inside the lock.
 */
#ifndef CROWD_H
#define CROWD_H

#include "probe.h"
#include <errno.h>

typedef struct {
    pthread_t thread;
    atomic_int id;
    atomic_long rounds;
} member_t;

static struct {
    pool_t *pool;
    void (*before_call)(void); /* if set, each thread calls it before each call of the library */
    int size;
    member_t members[32]; /* the first is the hog */
    gate_t started, dismissed;
    atomic_bool should_stall, is_stalled;
    atomic_int stalls;
} crowd;

/* The stall has a limit, since the hog may be inside malloc, whose lock others need to end the stall. */
static inline void stall(int signal) {
    int saved_errno = errno;
    (void)signal;
    crowd.is_stalled = true;
    crowd.stalls++;
    for (int naps = 0; crowd.should_stall && naps < 2000; naps++) nanosleep(&(struct timespec){0, 100000}, NULL);
    crowd.is_stalled = false;
    errno = saved_errno;
}

static inline void *take_the_lock_in_a_loop(void *ctx) {
    member_t *member = ctx;
    pool_stats_t figures;
    OK(pool_get_stats(crowd.pool, sizeof figures, &figures));
    member->id = thread_id();
    pass_gate(&crowd.started);
    while (!crowd.dismissed) {
        if (crowd.before_call) crowd.before_call();
        OK(pool_get_stats(crowd.pool, sizeof figures, &figures));
        member->rounds++;
        if (member != crowd.members) sched_yield();
    }
    return NULL;
}

/* The threads begin when `crowd.started` is opened. */
static inline void gather_crowd(pool_t *pool, int size) {
    memset(&crowd, 0, sizeof crowd);
    crowd.pool = pool;
    crowd.size = size;
    EQUAL(sigaction(SIGUSR1, &(struct sigaction){.sa_handler = stall}, NULL), 0);
    for (int i = 0; i < size; i++) {
        crowd.members[i].thread = start_thread(take_the_lock_in_a_loop, &crowd.members[i]);
        EVENTUALLY(crowd.members[i].id);
    }
}

static inline void await_a_round_of(member_t *member) {
    long before = member->rounds;
    EVENTUALLY(member->rounds > before + 1);
}

static inline bool is_stuck(member_t *member) {
    long before = member->rounds;
    EVENTUALLY(member->rounds > before + 1 || is_asleep(member->id));
    return member->rounds <= before + 1;
}

/* Returns when every thread has had the lock again. */
static inline void end_stall(void) {
    crowd.should_stall = false;
    EVENTUALLY(!crowd.is_stalled);
    for (int i = 0; i < crowd.size; i++) await_a_round_of(&crowd.members[i]);
}

/* Stalls the hog once. True if all the others then went to sleep. */
static inline bool try_to_jam(void) {
    await_a_round_of(&crowd.members[0]);
    int before = crowd.stalls;
    crowd.should_stall = true;
    EQUAL(pthread_kill(crowd.members[0].thread, SIGUSR1), 0);
    EVENTUALLY(crowd.stalls > before);
    for (int i = 1; i < crowd.size; i++)
        if (!is_stuck(&crowd.members[i])) return false;
    return true;
}

/* Returns with the hog stalled inside the lock, and all the others asleep. */
static inline void jam_the_lock(void) {
    while (!try_to_jam()) end_stall();
}

static inline void dismiss_crowd(void) {
    open_gate(&crowd.dismissed);
    for (int i = 0; i < crowd.size; i++) join_thread(crowd.members[i].thread);
}

#endif
