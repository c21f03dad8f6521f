// SPDX-License-Identifier: MIT OR GPL-2.0-only
// One access as a record of SPE packets, in the order that Neoverse cores write them.

#include <asm/msr.h>

#include "testpmu.h"

enum header {
	END = 0x01,
	SOURCE = 0x53,
	EVENTS = 0x62,
	OPERATION = 0x48,
	CONTEXT_EL2 = 0x65,
	TIMESTAMP = 0x71,
	COUNTER = 0x98,
	ADDRESS = 0xb0,
};

#define LOW_56 GENMASK_ULL(55, 0)
#define NON_SECURE BIT_ULL(63)
#define EL2 BIT_ULL(62)
#define RETIRED BIT_ULL(1)
#define L1_AND_TLB_ACCESS (BIT_ULL(2) | BIT_ULL(4))

// Bits 5 and 4 of a header give the size of its little-endian payload.
static u8 *packet(u8 *next, u8 header, u64 payload)
{
	size_t size = 1 << ((header >> 4) & 3);

	*next++ = header;
	memcpy(next, &payload, size);
	return next + size;
}

static u8 *counter(u8 *next, int index, u64 cycles)
{
	return packet(next, COUNTER | index, min_t(u64, cycles, 0xfff));
}

size_t spe_encode(u8 *record, const struct access *access, u64 ip, struct spe_options options)
{
	bool is_memory = access->op & (PERF_MEM_OP_LOAD | PERF_MEM_OP_STORE);
	u64 usual_events = RETIRED | (is_memory ? L1_AND_TLB_ACCESS : 0);
	u8 *next = record;

	next = packet(next, ADDRESS,
		      (ip & LOW_56) | NON_SECURE | (is_kernel_address(ip) ? EL2 : 0));
	if (options.context)
		next = packet(next, CONTEXT_EL2, current->pid);
	if (is_memory)
		next = packet(next, OPERATION | 1, !!(access->op & PERF_MEM_OP_STORE));
	else
		next = packet(next, OPERATION | (access->op & PERF_MEM_OP_EXEC ? 2 : 0), 0);
	next = packet(next, EVENTS, access->events == ABSENT ? usual_events : access->events);
	next = counter(next, 1, access->issue_lat);
	next = counter(next, 0, access->weight);
	if (is_memory) {
		next = packet(next, ADDRESS | 2, access->addr);
		next = counter(next, 2, access->translation_lat);
	}
	if (is_memory && options.physical)
		next = packet(next, ADDRESS | 3, (access->phys & LOW_56) | NON_SECURE);
	if (access->source != ABSENT)
		next = packet(next, SOURCE, access->source);
	// The cycle counter stands for Arm's timer: perf's control page converts both the same way.
	if (options.timestamp)
		next = packet(next, TIMESTAMP, rdtsc());
	else
		*next++ = END;
	return next - record;
}
