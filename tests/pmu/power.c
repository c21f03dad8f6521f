// SPDX-License-Identifier: MIT OR GPL-2.0-only
// POWER's marked instructions, after arch/powerpc/perf/{core-book3s,isa207-common}.c.

#include "testpmu.h"

enum {
	// POWER10 adds the finish and dispatch cycles, of 11 bits each.
	STAGE_CYCLES = 1,
};

static bool is_marked(struct perf_event *event)
{
	u64 config = event->attr.config;

	return config == design_of(event)->loads || config == design_of(event)->stores;
}

static int check(struct perf_event *event)
{
	return 0;
}

// Loads and stores need different values in the one register that selects what is marked.
static bool conflict(struct perf_event *one, struct perf_event *other)
{
	return is_marked(one) && is_marked(other) && one->attr.config != other->attr.config;
}

static bool counts(struct perf_event *event, const struct access *access)
{
	u64 config = event->attr.config;

	if (access->event)
		return config == access->event;
	return ((access->op & PERF_MEM_OP_LOAD) && config == design_of(event)->loads) ||
	       ((access->op & PERF_MEM_OP_STORE) && config == design_of(event)->stores);
}

// A data source of 0 stands for an instruction of a reserved type.
static bool drops(struct perf_event *event, const struct access *access)
{
	return (event->attr.sample_type & PERF_SAMPLE_DATA_SRC) && !access->data_src;
}

static void fill(struct perf_event *event, const struct access *access,
		 struct perf_sample_data *data, struct pt_regs *regs)
{
	u64 wanted = event->attr.sample_type;

	// The registers are the interrupt's. The sampled address is in data->ip alone, which 6.1
	// fills only after the program has run.
	if (!LINUX_6_1 && (wanted & PERF_SAMPLE_IP)) {
		data->ip = regs->ip;
		data->sample_flags |= PERF_SAMPLE_IP;
	}
	regs->ip += SKID;

	data->addr = ABSENT;
	data->sample_flags |= PERF_SAMPLE_ADDR;
	if ((wanted & ADDRESS_FIELDS) && access->addr) {
		bool hidden = event->attr.exclude_kernel && is_kernel_address(access->addr);

		data->addr = hidden ? 0 : access->addr;
	}
	if (wanted & PERF_SAMPLE_DATA_SRC) {
		data->data_src.val = access->data_src;
		data->sample_flags |= PERF_SAMPLE_DATA_SRC;
	}
	if (wanted & PERF_SAMPLE_WEIGHT) {
		data->weight.full = access->weight;
	} else if (wanted & PERF_SAMPLE_WEIGHT_STRUCT) {
		data->weight.var1_dw = access->weight;
		if (has_feature(event, STAGE_CYCLES)) {
			data->weight.var2_w = access->ins_lat & 0x7ff;
			data->weight.var3_w = access->retire_lat & 0x7ff;
		}
	}
	if (wanted & PERF_SAMPLE_WEIGHT_TYPE)
		data->sample_flags |= PERF_SAMPLE_WEIGHT_TYPE;
}

static const struct driver marking = {
	.check = check,
	.conflict = conflict,
	.counts = counts,
	.fill = fill,
	.drops = drops,
};

static const struct sysfs_file power8[] = {
	{"format", "event", "config:0-49"},
	{"events", "mem_access", "event=0x10401e0"},
	{},
};

static const struct sysfs_file power9[] = {
	{"format", "event", "config:0-51"},
	{"events", "mem-loads", "event=0x34340401e0"},
	{"events", "mem-stores", "event=0x343c0401e0"},
	{},
};

static const struct sysfs_file power10[] = {
	{"format", "event", "config:0-59"},
	{"events", "mem-loads", "event=0x35340401e0"},
	{"events", "mem-stores", "event=0x353c0401e0"},
	{},
};

#define CORE(model_, pmu_name_)                                                                    \
	.model = #model_, .name = "cpu", .pmu_name = pmu_name_, .driver = &marking,                \
	.files = {model_}, .counters = 4

const struct design power_designs[] = {
	{CORE(power8, "POWER8"), .loads = 0x10401e0, .stores = 0x10401e0},
	{CORE(power9, "POWER9"), .loads = 0x34340401e0, .stores = 0x343c0401e0},
	{CORE(power10, "POWER10"), .loads = 0x35340401e0, .stores = 0x353c0401e0,
	 .features = STAGE_CYCLES},
	{},
};
