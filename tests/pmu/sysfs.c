// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Turns a design's lists of files into the PMU's sysfs directory.

#include <linux/cpu.h>
#include <linux/device.h>

#include "testpmu.h"

#define MAX_FILES 24

static const char *const group_names[] = {"format", "events", "caps", NULL};
#define GROUPS ARRAY_SIZE(group_names)

static struct directory {
	struct perf_pmu_events_attr files[MAX_FILES];
	int file_count;
	struct attribute *members[GROUPS][MAX_FILES];
	struct attribute_group groups[GROUPS];
	const struct attribute_group *used[GROUPS + 1];
} directories[2];
static int directory_count;

static ssize_t show_cpus(struct device *device, struct device_attribute *attribute, char *text)
{
	struct unit *unit = container_of(dev_get_drvdata(device), struct unit, pmu);
	static struct cpumask online;

	// Drivers take a CPU off their list while it is offline.
	cpumask_and(&online, &unit->cpus, cpu_online_mask);
	return cpumap_print_to_pagebuf(true, text, &online);
}

static int add_file(struct directory *directory, const struct sysfs_file *file)
{
	struct perf_pmu_events_attr *entry = &directory->files[directory->file_count];
	struct attribute **member;
	int group = 0;

	if (++directory->file_count == MAX_FILES)
		return -E2BIG;
	entry->attr.attr.name = file->name;
	entry->attr.attr.mode = 0444;
	entry->attr.show = file->text ? perf_event_sysfs_show : show_cpus;
	entry->event_str = file->text;

	while (group_names[group] && strcmp(group_names[group], file->group))
		group++;
	for (member = directory->members[group]; *member; member++)
		;
	*member = &entry->attr.attr;
	return 0;
}

int sysfs_describe(struct unit *unit)
{
	struct directory *directory = &directories[directory_count++];
	const struct design *design = unit->design;
	int used = 0, error = 0;

	for (int list = 0; list < ARRAY_SIZE(design->files); list++) {
		for (const struct sysfs_file *file = design->files[list]; file && file->name;
		     file++)
			error |= add_file(directory, file);
	}
	// The one file that no real driver has, so that output can be labelled as made up.
	error |= add_file(directory, &(struct sysfs_file){"caps", "simulated", "1"});
	if (design->pmu_name)
		error |= add_file(directory,
				  &(struct sysfs_file){"caps", "pmu_name", design->pmu_name});
	if (design->cpus_file)
		error |= add_file(directory, &(struct sysfs_file){"", design->cpus_file, NULL});

	for (int group = 0; group < GROUPS; group++) {
		directory->groups[group].name = group_names[group];
		directory->groups[group].attrs = directory->members[group];
		if (directory->members[group][0])
			directory->used[used++] = &directory->groups[group];
	}
	unit->pmu.attr_groups = directory->used;
	return error;
}

// On arm64 each CPU has regs/identification/midr_el1, which names the core's design.
static u64 midr_value;
static DEFINE_PER_CPU(struct kobject *, registers);

static ssize_t midr_el1_show(struct kobject *object, struct kobj_attribute *attribute, char *text)
{
	return sysfs_emit(text, "0x%016llx\n", midr_value);
}

static struct kobj_attribute midr_file = __ATTR_RO(midr_el1);
static struct attribute *identification_files[] = {&midr_file.attr, NULL};
static const struct attribute_group identification = {
	.name = "identification",
	.attrs = identification_files,
};

int sysfs_add_midr(u64 midr)
{
	int cpu;

	midr_value = midr;
	for_each_online_cpu(cpu) {
		struct kobject *object = kobject_create_and_add("regs", &get_cpu_device(cpu)->kobj);

		per_cpu(registers, cpu) = object;
		if (!object || sysfs_create_group(object, &identification))
			return -ENOMEM;
	}
	return 0;
}

void sysfs_forget(void)
{
	int cpu;

	for_each_possible_cpu(cpu)
		kobject_put(per_cpu(registers, cpu));
}
