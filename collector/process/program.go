package process

import (
	"path"
	"regexp"
)

// A process's program is the file that exec mapped first, with two exceptions.
// A dynamic linker that is run by name stands for the program that it loads. And
// a file that is executed through a detached bind mount, as runc executes
// itself, has the path "/".

var (
	dynamicLinker = regexp.MustCompile(`^ld(64)?([-.].*)?\.so(\.\d+)*$`)
	sharedLibrary = regexp.MustCompile(`\.so(\.\d+)*$`)
)

func isDynamicLinker(file string) bool {
	name := path.Base(file)
	return len(name) > 2 && name[:2] == "ld" && dynamicLinker.MatchString(name)
}

// learnProgram is told of each file that p maps.
func (p *Process) learnProgram(m *Mapping) {
	switch file := m.Path(); {
	case p.Loading:
		if file == "/" {
			m.File = p.before.sameInode(m.File)
		}
		p.Exe, p.Inode, p.Loading, p.before = m.Path(), m.File.Value().Inode, false, nil
	case isDynamicLinker(p.Exe) && !sharedLibrary.MatchString(file):
		p.Exe = file
	}
}

// program returns the path of a snapshot's program.
func (s *Snapshot) program() string {
	if isDynamicLinker(s.Exe) {
		for _, m := range s.Mappings {
			if file := WithoutDeleted(m.Path); m.Inode != 0 && !sharedLibrary.MatchString(file) {
				return file
			}
		}
	}
	return s.Exe
}
