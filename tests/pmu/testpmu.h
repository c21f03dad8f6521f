// SPDX-License-Identifier: MIT OR GPL-2.0-only
// A PMU that stands for each vendor's memory sampling. Load it only in a throwaway guest.

#ifndef TESTPMU_H
#define TESTPMU_H

#include <linux/perf_event.h>
#include <linux/seq_file.h>
#include <linux/version.h>

// The guests run 6.1 and 6.12; each use says what differs between them.
#define LINUX_6_1 (LINUX_VERSION_CODE < KERNEL_VERSION(6, 2, 0))

// How far an imprecise instruction address lies past the sampled one.
#define SKID 4
#define ABSENT U64_MAX
// Intel's and POWER's drivers give the data address for any of these.
#define ADDRESS_FIELDS (PERF_SAMPLE_ADDR | PERF_SAMPLE_PHYS_ADDR | PERF_SAMPLE_DATA_PAGE_SIZE)

// One line of a scenario: an operation that the hardware picked. docs/testing.md lists the fields.
struct access {
	u64 op, event, ip, addr, phys, data_src, weight, ins_lat, retire_lat;
	u64 period, accesses, repeat, lossy;
	u64 source, events, issue_lat, translation_lat, collision, full, partial;
};

struct sysfs_file {
	const char *group, *name, *text;
};

// What a vendor's driver does. Only `check` and `counts` are required.
struct driver {
	int capabilities;
	bool no_task_events;
	// Refuses an event as the real driver would, with its error number.
	int (*check)(struct perf_event *event);
	// Whether two events cannot be on one CPU's counters together.
	bool (*conflict)(struct perf_event *one, struct perf_event *other);
	bool (*counts)(struct perf_event *event, const struct access *access);
	// Writes what the real driver writes, and leaves the rest as it finds it.
	void (*fill)(struct perf_event *event, const struct access *access,
		     struct perf_sample_data *data, struct pt_regs *regs);
	// Whether the driver drops the sample, and counts it as lost.
	bool (*drops)(struct perf_event *event, const struct access *access);
	// Whether this sample goes to the ring buffer without meeting the overflow handler.
	bool (*bypasses)(struct perf_event *event);
	// For hardware that writes to an AUX buffer and never overflows.
	void (*adapt)(struct pmu *pmu);
	bool (*start)(struct perf_event *event);
	void (*stop)(struct perf_event *event);
	bool (*record)(struct perf_event *event, const struct access *access, u64 ip);
};

enum cpu_share {
	ALL_CPUS,
	FIRST_HALF,
	SECOND_HALF,
};

// One directory of /sys/bus/event_source/devices. A model has one or two.
struct design {
	const char *model, *name;
	const struct driver *driver;
	// Lists that each end with an empty entry.
	const struct sysfs_file *files[3];
	const char *pmu_name;
	// The file that lists `cpus`, if there is one.
	const char *cpus_file;
	enum cpu_share cpus;
	int counters;
	u64 loads, stores;
	// The driver's own flags.
	unsigned int features;
};

struct unit {
	struct pmu pmu;
	const struct design *design;
	struct cpumask cpus;
};

static inline struct unit *unit_of(struct perf_event *event)
{
	return container_of(event->pmu, struct unit, pmu);
}

static inline const struct design *design_of(struct perf_event *event)
{
	return unit_of(event)->design;
}

static inline bool has_feature(struct perf_event *event, unsigned int feature)
{
	return design_of(event)->features & feature;
}

static inline bool is_kernel_address(u64 address)
{
	return (s64)address < 0;
}

// Each list ends with an empty entry.
extern const struct design intel_designs[], amd_designs[], power_designs[], spe_designs[];

// counters.c
#define MAX_SCHEDULED 16
struct scheduled {
	int count;
	struct perf_event *events[MAX_SCHEDULED];
};
DECLARE_PER_CPU(struct scheduled, scheduled);
void counters_adapt(struct unit *unit);
bool counters_awaiting_turn(const struct access *access);
int counters_show(struct seq_file *file, void *unused);

// deliver.c
int deliver_init(void);
void deliver_now(const struct access *access);
int deliver_from_task(const struct access *access);

// stats.c
enum statistic {
	OFFERED,
	MISSED,
	DELIVERED,
	BYPASSED,
	BLINDED,
	THROTTLED,
	STATISTICS,
};
void stats_count(enum statistic statistic);
void stats_tally(const struct access *access, u64 period);
void stats_reset(void);
int stats_show(struct seq_file *file, void *unused);

// control.c
int control_init(void);
void control_exit(void);

// sysfs.c
int sysfs_describe(struct unit *unit);
int sysfs_add_midr(u64 midr);
void sysfs_forget(void);

// spe_packets.c
#define SPE_MAX_RECORD 128
struct spe_options {
	bool timestamp, physical, context;
};
size_t spe_encode(u8 *record, const struct access *access, u64 ip, struct spe_options options);

#endif
