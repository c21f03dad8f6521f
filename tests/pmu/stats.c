// SPDX-License-Identifier: MIT OR GPL-2.0-only
// The PMU's own account of what it did, against which tests check a profiler.

#include "testpmu.h"

static const char *const names[STATISTICS] = {
	[OFFERED] = "offered",	 [MISSED] = "missed",	[DELIVERED] = "delivered",
	[BYPASSED] = "bypassed", [BLINDED] = "blinded", [THROTTLED] = "throttled",
};
static atomic64_t statistics[STATISTICS];

// What reached an eBPF program or an AUX buffer, for each of the first data sources seen.
static struct tally {
	u64 data_src, samples, events, weight;
} tallies[256];
static int tally_count;
static DEFINE_RAW_SPINLOCK(tally_lock);

void stats_count(enum statistic statistic)
{
	atomic64_inc(&statistics[statistic]);
}

// Interrupts are off.
void stats_tally(const struct access *access, u64 period)
{
	int index = 0;

	raw_spin_lock(&tally_lock);
	while (index < tally_count && tallies[index].data_src != access->data_src)
		index++;
	if (index == tally_count && index < ARRAY_SIZE(tallies))
		tallies[tally_count++] = (struct tally){.data_src = access->data_src};
	if (index < tally_count) {
		tallies[index].samples++;
		tallies[index].events += period;
		tallies[index].weight += access->weight;
	}
	raw_spin_unlock(&tally_lock);
}

void stats_reset(void)
{
	for (int index = 0; index < STATISTICS; index++)
		atomic64_set(&statistics[index], 0);
	raw_spin_lock_irq(&tally_lock);
	tally_count = 0;
	raw_spin_unlock_irq(&tally_lock);
}

// The rows have the shape of a memlens summary's, so that one reader serves both.
int stats_show(struct seq_file *file, void *unused)
{
	seq_putc(file, '{');
	for (int index = 0; index < STATISTICS; index++)
		seq_printf(file, "\"%s\":%lld,", names[index], atomic64_read(&statistics[index]));
	seq_puts(file, "\"rows\":[");
	raw_spin_lock_irq(&tally_lock);
	for (int index = 0; index < tally_count; index++) {
		struct tally *tally = &tallies[index];

		seq_printf(file, "%s{\"key\":{\"data_src\":\"0x%llx\"},", index ? "," : "",
			   tally->data_src);
		seq_printf(file, "\"samples\":%llu,\"events\":%llu,\"weight\":{\"sum\":%llu}}",
			   tally->samples, tally->events, tally->weight);
	}
	raw_spin_unlock_irq(&tally_lock);
	seq_puts(file, "]}\n");
	return 0;
}
