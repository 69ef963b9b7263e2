/* Prints the CRC-32 of every file under a directory, computed in parallel. It skips links, and folders named
 * .git or target.
 *
 *     checksum [DIRECTORY [MILLISECONDS_PER_FILE]]
 *
 * A file that overruns its time is cancelled. That, and a file that cannot be read, is reported without stopping
 * the rest, and makes the exit status 1. */
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <ftw.h>
#include <futuretask.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

/* Files in flight. A fixed window keeps the output in order and the memory bounded. */
enum { WINDOW = 256 };

typedef struct {
    char *path;
    future_t *future;
    _Atomic int64_t started_at; /* 0 while it is queued */
} file_t;

static pool_t *pool;
static file_t window[WINDOW];
static size_t submitted, reported, problems;
static int64_t time_allowed = 10 * POOL_SECOND;
static uint32_t crc_table[256];

static int64_t now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * POOL_SECOND + time.tv_nsec;
}

/* The task. Its result is the checksum, and its error code an errno. */
static int checksum(void *ctx, void **result) {
    file_t *file = ctx;
    file->started_at = now();
    int fd = open(file->path, O_RDONLY | O_CLOEXEC);
    if (fd < 0) return errno;
    unsigned char block[65536];
    uint32_t crc = UINT32_MAX;
    ssize_t length = 0;
    while (!pool_stop_requested() && (length = read(fd, block, sizeof block)) > 0)
        for (ssize_t i = 0; i < length; i++) crc = crc_table[(crc ^ block[i]) & 255] ^ crc >> 8;
    int error = length < 0 ? errno : 0;
    close(fd);
    *result = (void *)(uintptr_t)~crc;
    return error;
}

static void complain(const char *path, const char *problem) {
    fprintf(stderr, "%s: %s\n", path, problem);
    problems++;
}

/* Cancels the files that have overrun, and returns how long until the next one could. */
static int64_t enforce_deadlines(void) {
    int64_t soonest = time_allowed;
    for (size_t i = reported; i < submitted; i++) {
        file_t *file = &window[i % WINDOW];
        if (!file->started_at || future_is_done(file->future)) continue;
        int64_t left = time_allowed - (now() - file->started_at);
        if (left <= 0) future_cancel(file->future, true);
        else if (left < soonest) soonest = left;
    }
    return soonest;
}

static void report_oldest(void) {
    file_t *file = &window[reported % WINDOW];
    void *crc;
    pool_status status;
    do status = future_get_timeout(file->future, enforce_deadlines(), &crc);
    while (status == POOL_TIMEOUT);

    if (status == POOL_OK) printf("%08x  %s\n", (unsigned)(uintptr_t)crc, file->path);
    else if (status == POOL_FAILED) complain(file->path, strerror(future_error(file->future)));
    else complain(file->path, status == POOL_CANCELLED ? "took too long" : pool_last_message());

    future_join(file->future, POOL_FOREVER); /* a cancelled task may still be using `file` */
    future_release(file->future);
    free(file->path);
    reported++;
}

static int visit(const char *path, const struct stat *info, int kind, struct FTW *place) {
    const char *name = path + place->base;
    if (kind == FTW_D && place->level > 0 && (!strcmp(name, ".git") || !strcmp(name, "target"))) return FTW_SKIP_SUBTREE;
    if (kind == FTW_DNR || kind == FTW_NS) complain(path, "cannot be read");
    if (kind != FTW_F || !S_ISREG(info->st_mode)) return FTW_CONTINUE;

    if (submitted - reported == WINDOW) report_oldest();
    file_t *file = &window[submitted % WINDOW];
    file->started_at = 0;
    file->path = strdup(path);
    file->future = file->path ? pool_submit(pool, checksum, file) : NULL;
    if (file->future) {
        submitted++;
    } else {
        complain(path, file->path ? pool_last_message() : strerror(errno));
        free(file->path);
    }
    return FTW_CONTINUE;
}

int main(int argc, char **argv) {
    const char *directory = argc > 1 ? argv[1] : ".";
    if (argc > 2) {
        char *end;
        long milliseconds = strtol(argv[2], &end, 10);
        if (*end || milliseconds <= 0 || milliseconds > POOL_FOREVER / POOL_MILLISECOND) {
            fprintf(stderr, "'%s' is not a positive number of milliseconds\n", argv[2]);
            return 2;
        }
        time_allowed = milliseconds * POOL_MILLISECOND;
    }
    for (uint32_t byte = 0; byte < 256; byte++) {
        crc_table[byte] = byte;
        for (int bit = 0; bit < 8; bit++) crc_table[byte] = crc_table[byte] >> 1 ^ (crc_table[byte] & 1 ? 0xedb88320 : 0);
    }

    pool = pool_new(0);
    if (!pool) {
        fprintf(stderr, "%s\n", pool_last_message());
        return 2;
    }
    if (chdir(directory) || nftw(".", visit, 32, FTW_PHYS | FTW_ACTIONRETVAL)) complain(directory, strerror(errno));
    while (reported < submitted) report_oldest();
    pool_free(pool);
    fprintf(stderr, "%zu files, %zu problems\n", submitted, problems);
    return problems > 0;
}
