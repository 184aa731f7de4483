// Prints what libpfm4 knows of the PMU in LIBPFM_FORCE_PMU, one line for each
// event and each unit mask: EVENT CODE, or EVENT CODE MASK VALUE.
#include <perfmon/pfmlib.h>
#include <stdio.h>

int main(void) {
	if (pfm_initialize() != PFM_SUCCESS)
		return 1;
	for (pfm_pmu_t id = PFM_PMU_NONE; id < PFM_PMU_MAX; id++) {
		pfm_pmu_info_t pmu = {.size = sizeof pmu};
		if (pfm_get_pmu_info(id, &pmu) != PFM_SUCCESS || !pmu.is_present || pmu.type != PFM_PMU_TYPE_CORE)
			continue;
		for (int i = pmu.first_event; i != -1; i = pfm_get_event_next(i)) {
			pfm_event_info_t event = {.size = sizeof event};
			if (pfm_get_event_info(i, PFM_OS_NONE, &event) != PFM_SUCCESS)
				return 1;
			printf("%s %#lx\n", event.name, (unsigned long)event.code);
			for (int j = 0; j < event.nattrs; j++) {
				pfm_event_attr_info_t mask = {.size = sizeof mask};
				if (pfm_get_event_attr_info(i, j, PFM_OS_NONE, &mask) == PFM_SUCCESS && mask.type == PFM_ATTR_UMASK)
					printf("%s %#lx %s %#lx\n", event.name, (unsigned long)event.code, mask.name, (unsigned long)mask.code);
			}
		}
	}
	return 0;
}
