package workloads

// Tenant returns the workload of the container tests, whose innermost function is NAME_compare.
func Tenant(name string) Program {
	return Program{Name: name, Source: "containers/tenant.c", Flags: []string{"-O1", "-DCOMPARE=" + name + "_compare"}}
}

// OnMusl returns the program as musl's compiler builds it, for this machine only.
func (p Program) OnMusl() Program {
	p.musl = true
	return p
}
