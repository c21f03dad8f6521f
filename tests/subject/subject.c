// Takes page faults in known functions and mappings. Its arguments are actions, done in order.
// Each action that faults does so on PAGES fresh pages, in a function of its own.

#define _GNU_SOURCE
#include <alloca.h>
#include <dlfcn.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "touch.h"

char zeroed_table[BYTES + PAGE] __attribute__((aligned(PAGE)));
char filled_table[BYTES] __attribute__((aligned(PAGE))) = {1};

TOUCH(touch_heap)
TOUCH(touch_stack)
TOUCH(touch_anonymous)
TOUCH(touch_shared)
TOUCH(touch_file)
TOUCH(touch_zeroed)
TOUCH(touch_filled)
TOUCH(touch_moved)
TOUCH(touch_nested)
// As a C++ compiler names shapes::touch(char *).
TOUCH(_ZN6shapes5touchEPc)
// Copied to anonymous memory and run there.
__attribute__((section("generated"))) TOUCH(touch_template) extern char __start_generated[],
	__stop_generated[];

static void require(int condition, const char *what)
{
	if (!condition) {
		perror(what);
		exit(1);
	}
}

static char *map(int protection, int flags, int file)
{
	char *memory = mmap(NULL, BYTES, protection | PROT_READ | PROT_WRITE, flags, file, 0);
	require(memory != MAP_FAILED, "mmap");
	return memory;
}

static char *fresh(void)
{
	return map(0, MAP_PRIVATE | MAP_ANONYMOUS, -1);
}

static void middle(void)
{
	touch_nested(fresh());
}

static void outer(void)
{
	middle();
}

static void on_stack(void)
{
	// The call itself faults on a page below these.
	char *memory = alloca(3 * BYTES);
	touch_stack(memory + BYTES);
}

static void in_library(const char *path)
{
	void *library = dlopen(path, RTLD_NOW);
	require(library != NULL, path);
	void (**touch)(volatile char *) = dlsym(library, "entry");
	(*touch)(fresh());
	dlclose(library);
}

static void in_generated_code(void)
{
	size_t size = __stop_generated - __start_generated;
	char *code =
		memcpy(map(PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1), __start_generated, size);
	__builtin___clear_cache(code, code + size);
	char path[64];
	snprintf(path, sizeof path, "/tmp/perf-%d.map", getpid());
	FILE *names = fopen(path, "w");
	require(names != NULL, path);
	fprintf(names, "%lx %zx touch generated\n", (unsigned long)code, size);
	fclose(names);
	((void (*)(volatile char *))code)(fresh());
}

// The kernel writes no record of this.
static char *move(char *memory, char *to)
{
	require(munmap(to, BYTES) == 0, "munmap");
	require(mremap(memory, BYTES, BYTES, MREMAP_MAYMOVE | MREMAP_FIXED, to) == to, "mremap");
	return to;
}

static void in_moved_memory(const char *path)
{
	int file = open(path, O_RDONLY);
	touch_moved(move(fresh(), map(0, MAP_PRIVATE, file)));
	touch_file(move(map(0, MAP_PRIVATE, file), fresh()));
}

// Anonymous memory takes the place of a library's zero-filled global.
static void after_library(const char *path)
{
	void *library = dlopen(path, RTLD_NOW);
	require(library != NULL, path);
	char *table = dlsym(library, "library_table");
	touch_zeroed(table);
	dlclose(library);
	int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED_NOREPLACE;
	require(mmap(table, BYTES, PROT_READ | PROT_WRITE, flags, -1, 0) == table, "mmap");
	touch_anonymous(table);
}

static void pause_for_test(void)
{
	char answer[4];
	require(write(1, "{}\n", 3) == 3 && read(0, answer, sizeof answer) >= 0, "wait");
}

static void *outlive(void *main_thread)
{
	pthread_join((pthread_t)main_thread, NULL);
	pause_for_test();
	touch_filled(filled_table);
	exit(0);
}

static void end_main_thread(void)
{
	pthread_t other;
	require(pthread_create(&other, NULL, outlive, (void *)pthread_self()) == 0, "a thread");
	pthread_exit(NULL);
}

// Returns in each of the children, one after the other.
static void become_children(int count)
{
	for (int status; count > 0; count--) {
		if (fork() == 0)
			return;
		require(wait(&status) > 0 && status == 0, "a child");
	}
	exit(0);
}

int main(int count, char **word)
{
	// A huge page would take one fault for many pages.
	prctl(PR_SET_THP_DISABLE, 1, 0, 0, 0);
	for (char **end = word++ + count; word < end; word++) {
#define ACTION(name) (strcmp(*word, name) == 0)
		if (ACTION("heap"))
			touch_heap((char *)sbrk(BYTES + PAGE) + PAGE);
		else if (ACTION("stack"))
			on_stack();
		else if (ACTION("anonymous"))
			touch_anonymous(fresh());
		else if (ACTION("shared"))
			touch_shared(map(0, MAP_SHARED | MAP_ANONYMOUS, -1));
		else if (ACTION("file"))
			touch_file(map(0, MAP_PRIVATE, open(*++word, O_RDONLY)));
		else if (ACTION("zeroed"))
			touch_zeroed(zeroed_table);
		else if (ACTION("filled"))
			touch_filled(filled_table);
		else if (ACTION("moved"))
			in_moved_memory(*++word);
		else if (ACTION("unloaded"))
			after_library(*++word);
		else if (ACTION("headless"))
			end_main_thread();
		else if (ACTION("nested"))
			outer();
		else if (ACTION("mangled"))
			_ZN6shapes5touchEPc(fresh());
		else if (ACTION("kernel"))
			require(read(open("/dev/zero", O_RDONLY), fresh(), BYTES) == BYTES, "read");
		else if (ACTION("library"))
			in_library(*++word);
		else if (ACTION("generated"))
			in_generated_code();
		else if (ACTION("children"))
			become_children(atoi(*++word));
		else if (ACTION("exec"))
			require(execv(word[1], word + 1) == 0, word[1]);
		else if (ACTION("sleep"))
			usleep(1000 * atoi(*++word));
		else if (ACTION("wait"))
			pause_for_test();
		else
			require(0, *word);
	}
}
