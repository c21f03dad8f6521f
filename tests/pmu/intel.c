// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Intel PEBS, after arch/x86/events/intel/{core,ds}.c.

#include "testpmu.h"

enum {
	// Ice Lake's record format, which has the weight in parts.
	ADAPTIVE = 1,
	// Golden Cove and Gracemont: instruction latency, and a latency for stores.
	SPLIT_LATENCY = 2,
	// Golden Cove: stores and precise level 3 need counter 0, which loads cannot use.
	COUNTER_0 = 4,
	NEEDS_AUX = 8,
	RETIRE_LATENCY = 16,
	// E-cores on all but recent stable kernels. The 6.1 guest stands for those.
	STORES_SAY_LOAD = 32,
};

#define AUX_EVENT 0x8203
// The share of a batch that reaches the overflow handler is its last record.
#define BATCH 256
#define BATCHABLE_FIELDS                                                                           \
	(PERF_SAMPLE_IP | PERF_SAMPLE_TID | PERF_SAMPLE_TIME | PERF_SAMPLE_ADDR | PERF_SAMPLE_ID | \
	 PERF_SAMPLE_CPU | PERF_SAMPLE_STREAM_ID | PERF_SAMPLE_IDENTIFIER | PERF_SAMPLE_PERIOD |   \
	 PERF_SAMPLE_DATA_SRC | PERF_SAMPLE_TRANSACTION | PERF_SAMPLE_PHYS_ADDR |                  \
	 PERF_SAMPLE_CODE_PAGE_SIZE | PERF_SAMPLE_WEIGHT_TYPE)

static u64 code(struct perf_event *event)
{
	return event->attr.config & 0xffff;
}

static bool is_loads(struct perf_event *event)
{
	return code(event) == design_of(event)->loads;
}

static bool is_stores(struct perf_event *event)
{
	return code(event) == design_of(event)->stores;
}

static u64 threshold(struct perf_event *event)
{
	return event->attr.config1 & 0xffff;
}

static bool follows_aux_event(struct perf_event *event)
{
	struct perf_event *leader = event->group_leader, *sibling;

	if (leader == event)
		return false;
	for_each_sibling_event(sibling, leader) {
		if (code(sibling) == AUX_EVENT)
			return true;
	}
	return code(leader) == AUX_EVENT;
}

static int check(struct perf_event *event)
{
	struct perf_event_attr *attr = &event->attr;

	if (attr->precise_ip && !is_sampling_event(event))
		return -EINVAL;
	if (!is_loads(event))
		return 0;
	if (has_feature(event, NEEDS_AUX) && (attr->sample_type & PERF_SAMPLE_DATA_SRC) &&
	    !follows_aux_event(event))
		return -ENODATA;
	if (attr->config1 > 0xffff || (has_feature(event, COUNTER_0) && attr->precise_ip == 3))
		return -EINVAL;
	return 0;
}

static bool needs_counter_0(struct perf_event *event)
{
	return has_feature(event, COUNTER_0) && code(event) != AUX_EVENT &&
	       (is_stores(event) || event->attr.precise_ip == 3);
}

static bool conflict(struct perf_event *one, struct perf_event *other)
{
	if (is_loads(one) && is_loads(other))
		return threshold(one) != threshold(other);
	return needs_counter_0(one) && needs_counter_0(other);
}

static bool counts(struct perf_event *event, const struct access *access)
{
	u64 latency = max(access->weight, access->ins_lat);

	if (access->event)
		return code(event) == access->event;
	// Real recordings hold the odd load with no latency at all, whatever the threshold.
	if (access->op & PERF_MEM_OP_LOAD)
		return is_loads(event) && (!latency || latency > threshold(event));
	return (access->op & PERF_MEM_OP_STORE) && is_stores(event);
}

static void fill_weight(struct perf_event *event, const struct access *access,
			struct perf_sample_data *data)
{
	bool split = has_feature(event, SPLIT_LATENCY);
	bool measured = is_loads(event) || (split && is_stores(event));
	u64 latency = measured ? access->weight & (split ? U16_MAX : U32_MAX) : 0;

	data->sample_flags |= PERF_SAMPLE_WEIGHT_TYPE;
	if (!has_feature(event, ADAPTIVE) || (event->attr.sample_type & PERF_SAMPLE_WEIGHT)) {
		data->weight.full = latency;
		return;
	}
	data->weight.var1_dw = latency;
	// 6.1 leaves alone the parts that it knows nothing about; later kernels zero them.
	if (split || !LINUX_6_1)
		data->weight.var2_w = split && measured ? access->ins_lat : 0;
	if (!LINUX_6_1)
		data->weight.var3_w = has_feature(event, RETIRE_LATENCY) ? access->retire_lat : 0;
}

static void fill(struct perf_event *event, const struct access *access,
		 struct perf_sample_data *data, struct pt_regs *regs)
{
	u64 wanted = event->attr.sample_type;

	if (event->attr.precise_ip >= 2)
		regs->flags |= PERF_EFLAGS_EXACT;
	else
		regs->ip += SKID;
	if (!event->attr.precise_ip)
		return;
	if (wanted & PERF_SAMPLE_WEIGHT_TYPE)
		fill_weight(event, access, data);
	if (wanted & PERF_SAMPLE_DATA_SRC) {
		data->data_src.val =
			is_loads(event) || is_stores(event) ? access->data_src : PERF_MEM_NA;
		if (is_stores(event) && has_feature(event, STORES_SAY_LOAD))
			data->data_src.mem_op = PERF_MEM_OP_LOAD;
		data->sample_flags |= PERF_SAMPLE_DATA_SRC;
	}
	if (wanted & ADDRESS_FIELDS) {
		data->addr = access->addr;
		data->sample_flags |= PERF_SAMPLE_ADDR;
	}
}

static bool is_large_pebs(const struct perf_event_attr *attr)
{
	u64 batchable = BATCHABLE_FIELDS & ~(attr->use_clockid ? PERF_SAMPLE_TIME : 0);

	if (attr->freq || (attr->wakeup_events && !attr->watermark))
		return false;
	return !(attr->sample_type & ~batchable);
}

// Records are batched only while every precise event on the CPU allows it.
static bool bypasses(struct perf_event *event)
{
	struct scheduled *here = this_cpu_ptr(&scheduled);

	if (!event->attr.precise_ip)
		return false;
	for (int index = 0; index < here->count; index++) {
		const struct perf_event_attr *attr = &here->events[index]->attr;

		if (attr->precise_ip && !is_large_pebs(attr))
			return false;
	}
	return ++event->hw.last_tag % BATCH;
}

static const struct driver pebs = {
	.check = check,
	.conflict = conflict,
	.counts = counts,
	.fill = fill,
	.bypasses = bypasses,
};

static const struct sysfs_file common[] = {
	{"format", "event", "config:0-7"},
	{"format", "umask", "config:8-15"},
	{"format", "edge", "config:18"},
	{"format", "inv", "config:23"},
	{"format", "cmask", "config:24-31"},
	{"format", "ldlat", "config1:0-15"},
	{"caps", "max_precise", "3"},
	{"events", "cpu-cycles", "event=0x3c"},
	{"events", "instructions", "event=0xc0"},
	{},
};

static const struct sysfs_file haswell[] = {
	{"events", "mem-loads", "event=0xcd,umask=0x1,ldlat=3"},
	{"events", "mem-stores", "event=0xd0,umask=0x82"},
	{},
};

static const struct sysfs_file golden_cove[] = {
	{"events", "mem-loads", "event=0xcd,umask=0x1,ldlat=3"},
	{"events", "mem-stores", "event=0xcd,umask=0x2"},
	{},
};

static const struct sysfs_file gracemont[] = {
	{"events", "mem-loads", "event=0xd0,umask=0x5,ldlat=3"},
	{"events", "mem-stores", "event=0xd0,umask=0x6"},
	{},
};

static const struct sysfs_file aux[] = {
	{"events", "mem-loads-aux", "event=0x03,umask=0x82"},
	{},
};

#define CORE(model_, name_, pmu_name_)                                                             \
	.model = model_, .name = name_, .pmu_name = pmu_name_, .driver = &pebs, .counters = 4
#define GOLDEN_COVE (ADAPTIVE | SPLIT_LATENCY | COUNTER_0)

const struct design intel_designs[] = {
	{
		CORE("skylake", "cpu", "skylake"),
		.files = {common, haswell},
		.loads = 0x01cd,
		.stores = 0x82d0,
	},
	{
		CORE("icelake", "cpu", "icelake"),
		.files = {common, haswell},
		.loads = 0x01cd,
		.stores = 0x82d0,
		.features = ADAPTIVE,
	},
	{
		CORE("sapphirerapids", "cpu", "sapphire_rapids"),
		.files = {common, golden_cove, aux},
		.loads = 0x01cd,
		.stores = 0x02cd,
		.features = GOLDEN_COVE | NEEDS_AUX,
	},
	{
		CORE("graniterapids", "cpu", "granite_rapids"),
		.files = {common, golden_cove},
		.loads = 0x01cd,
		.stores = 0x02cd,
		.features = GOLDEN_COVE | RETIRE_LATENCY,
	},
	{
		CORE("alderlake", "cpu_core", "alderlake_hybrid"),
		.files = {common, golden_cove, aux},
		.cpus_file = "cpus",
		.cpus = FIRST_HALF,
		.loads = 0x01cd,
		.stores = 0x02cd,
		.features = GOLDEN_COVE | NEEDS_AUX,
	},
	{
		CORE("alderlake", "cpu_atom", "alderlake_hybrid"),
		.files = {common, gracemont},
		.cpus_file = "cpus",
		.cpus = SECOND_HALF,
		.loads = 0x05d0,
		.stores = 0x06d0,
		.features = ADAPTIVE | SPLIT_LATENCY | (LINUX_6_1 ? STORES_SAY_LOAD : 0),
	},
	{},
};
