// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Registers the PMUs of the model that the `model` parameter names.

#include <linux/module.h>

#include "testpmu.h"

static char *model = "skylake";
module_param(model, charp, 0444);

static unsigned long long midr;
module_param(midr, ullong, 0444);
MODULE_PARM_DESC(midr, "MIDR_EL1 of the spe model; Neoverse N1 by default");

static struct unit units[2];
static int registered;

static int register_unit(const struct design *design)
{
	struct unit *unit = &units[registered];
	bool is_core = !strcmp(design->name, "cpu") || !strcmp(design->name, "cpu_core");
	int half = DIV_ROUND_UP(num_present_cpus(), 2);
	int cpu, error;

	unit->design = design;
	for_each_possible_cpu(cpu) {
		if (design->cpus == ALL_CPUS || (design->cpus == FIRST_HALF) == (cpu < half))
			cpumask_set_cpu(cpu, &unit->cpus);
	}
	counters_adapt(unit);
	error = sysfs_describe(unit);
	if (!error)
		error = perf_pmu_register(&unit->pmu, design->name, is_core ? PERF_TYPE_RAW : -1);
	if (!error)
		registered++;
	return error;
}

static int register_model(void)
{
	const struct design *vendors[] = {intel_designs, amd_designs, power_designs, spe_designs};

	for (int vendor = 0; vendor < ARRAY_SIZE(vendors); vendor++) {
		for (const struct design *design = vendors[vendor]; design->model; design++) {
			int error = strcmp(design->model, model) ? 0 : register_unit(design);

			if (error)
				return error;
		}
	}
	if (!registered)
		return -EINVAL;
	return units[0].design == spe_designs ? sysfs_add_midr(midr ?: 0x413fd0c1) : 0;
}

static void unregister_model(void)
{
	// The kernel frees closed events' contexts after a grace period, and they refer to the PMU.
	rcu_barrier();
	while (registered)
		perf_pmu_unregister(&units[--registered].pmu);
	sysfs_forget();
}

static int __init testpmu_init(void)
{
	int error = deliver_init() ?: register_model() ?: control_init();

	if (error)
		unregister_model();
	return error;
}

static void __exit testpmu_exit(void)
{
	control_exit();
	unregister_model();
}

module_init(testpmu_init);
module_exit(testpmu_exit);
MODULE_DESCRIPTION("Simulated memory-sampling PMUs for the memlens tests");
MODULE_LICENSE("Dual MIT/GPL");
