/* Loads the library at run time. The header gives only the types. */
#include <dlfcn.h>
#include <futuretask.h>
#include <stdio.h>

static void greet(void *whom) { printf("hello, %s\n", (const char *)whom); }

int main(void) {
    void *library = dlopen("libfuturetask.so", RTLD_NOW);
    if (!library) return fprintf(stderr, "%s\n", dlerror()), 1;
    pool_t *(*new_pool)(size_t);
    pool_status (*execute)(pool_t *, pool_runnable, void *), (*free_pool)(pool_t *);
    *(void **)&new_pool = dlsym(library, "pool_new");
    *(void **)&execute = dlsym(library, "pool_execute");
    *(void **)&free_pool = dlsym(library, "pool_free");

    pool_t *pool = new_pool(1);
    pool_status status = execute(pool, greet, "plug-in");
    free_pool(pool);
    dlclose(library);
    return status;
}
