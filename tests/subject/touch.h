// Defines functions that each write to PAGES pages, on the line that defines them.

enum {
	PAGE = 4096,
	PAGES = 48,
	BYTES = PAGES * PAGE
};

#define TOUCH(name)                                                                                \
	void name(volatile char *memory)                                                           \
	{                                                                                          \
		for (int offset = 0; offset < BYTES; offset += PAGE)                               \
			memory[offset] = 1;                                                        \
	}
