package dwarf

import (
	"cmp"
	"debug/dwarf"
	"slices"
)

// form is how an attribute's value is encoded.
type form uint16

const (
	formAddr          form = 0x01
	formBlock2        form = 0x03
	formBlock4        form = 0x04
	formData2         form = 0x05
	formData4         form = 0x06
	formData8         form = 0x07
	formString        form = 0x08
	formBlock         form = 0x09
	formBlock1        form = 0x0a
	formData1         form = 0x0b
	formFlag          form = 0x0c
	formSdata         form = 0x0d
	formStrp          form = 0x0e
	formUdata         form = 0x0f
	formRefAddr       form = 0x10
	formRef1          form = 0x11
	formRef2          form = 0x12
	formRef4          form = 0x13
	formRef8          form = 0x14
	formRefUdata      form = 0x15
	formIndirect      form = 0x16
	formSecOffset     form = 0x17
	formExprloc       form = 0x18
	formFlagPresent   form = 0x19
	formStrx          form = 0x1a
	formAddrx         form = 0x1b
	formRefSup4       form = 0x1c
	formStrpSup       form = 0x1d
	formData16        form = 0x1e
	formLineStrp      form = 0x1f
	formRefSig8       form = 0x20
	formImplicitConst form = 0x21
	formLoclistx      form = 0x22
	formRnglistx      form = 0x23
	formRefSup8       form = 0x24
	formStrx1         form = 0x25
	formStrx2         form = 0x26
	formStrx3         form = 0x27
	formStrx4         form = 0x28
	formAddrx1        form = 0x29
	formAddrx2        form = 0x2a
	formAddrx3        form = 0x2b
	formAddrx4        form = 0x2c
	formGNUAddrIndex  form = 0x1f01
	formGNUStrIndex   form = 0x1f02
	formGNURefAlt     form = 0x1f20
	formGNUStrpAlt    form = 0x1f21
)

// encoding is what the sizes of forms depend on.
type encoding struct {
	version, addressSize, offsetSize uint8
}

// variable is the size of a form that has to be read to be skipped.
const variable = 0xff

func (e encoding) size(f form) uint8 {
	switch f {
	case formFlagPresent, formImplicitConst:
		return 0
	case formData1, formRef1, formFlag, formStrx1, formAddrx1:
		return 1
	case formData2, formRef2, formStrx2, formAddrx2:
		return 2
	case formStrx3, formAddrx3:
		return 3
	case formData4, formRef4, formRefSup4, formStrx4, formAddrx4:
		return 4
	case formData8, formRef8, formRefSig8, formRefSup8:
		return 8
	case formAddr:
		return e.addressSize
	case formRefAddr:
		if e.version == 2 {
			return e.addressSize
		}
		return e.offsetSize
	case formStrp, formSecOffset, formStrpSup, formLineStrp, formGNURefAlt, formGNUStrpAlt:
		return e.offsetSize
	}
	return variable
}

// value is an attribute as it is encoded. Its form is zero if it is absent. For
// a string in place, n is its offset in the section that holds it.
type value struct {
	form form
	n    uint64
}

func (e encoding) read(c *cursor, f form) value {
	if f == formIndirect {
		f = form(c.ULEB())
	}
	if size := e.size(f); size != variable {
		return value{f, c.Uint(size)}
	}
	v := value{form: f}
	switch f {
	case formUdata, formRefUdata, formStrx, formAddrx, formLoclistx, formRnglistx, formGNUAddrIndex, formGNUStrIndex:
		v.n = c.ULEB()
	case formSdata:
		v.n = uint64(c.SLEB())
	case formString:
		v.n = uint64(c.Pos)
		c.string()
	case formExprloc, formBlock:
		c.Skip(c.ULEB())
	case formBlock1:
		c.Skip(c.Uint(1))
	case formBlock2:
		c.Skip(c.Uint(2))
	case formBlock4:
		c.Skip(c.Uint(4))
	case formData16:
		c.Skip(16)
	default:
		c.Fail()
	}
	return v
}

// field is an attribute that naming needs.
type field uint8

const (
	ignored field = iota
	lowPC         // or DW_AT_call_return_pc
	highPC
	ranges
	origin // DW_AT_abstract_origin, DW_AT_specification or DW_AT_call_origin
	callFile
	callLine
	name
	linkageName
	declLine
	lineTable
	compDir
	strOffsetsBase
	addrBase
	rnglistsBase
	dwoName
	dwoID      // in DWARF 4; in 5 it is in the unit's header
	rangesBase // in DWARF 4, for the split unit
	fieldCount
)

// Vendors' attributes and tags.
const (
	mipsLinkageName = 0x2007
	gnuDwoName      = 0x2130
	gnuDwoID        = 0x2131
	gnuRangesBase   = 0x2132
	gnuAddrBase     = 0x2133

	tagGNUCallSite = 0x4109
)

func fieldOf(attribute uint64) field {
	switch dwarf.Attr(attribute) {
	case dwarf.AttrLowpc, dwarf.AttrCallReturnPC:
		return lowPC
	case dwarf.AttrHighpc:
		return highPC
	case dwarf.AttrRanges:
		return ranges
	case dwarf.AttrAbstractOrigin, dwarf.AttrSpecification, dwarf.AttrCallOrigin:
		return origin
	case dwarf.AttrCallFile:
		return callFile
	case dwarf.AttrCallLine:
		return callLine
	case dwarf.AttrName:
		return name
	case dwarf.AttrLinkageName, mipsLinkageName:
		return linkageName
	case dwarf.AttrDeclLine:
		return declLine
	case dwarf.AttrStmtList:
		return lineTable
	case dwarf.AttrCompDir:
		return compDir
	case dwarf.AttrStrOffsetsBase:
		return strOffsetsBase
	case dwarf.AttrAddrBase, gnuAddrBase:
		return addrBase
	case dwarf.AttrRnglistsBase:
		return rnglistsBase
	case dwarf.AttrDwoName, gnuDwoName:
		return dwoName
	case gnuDwoID:
		return dwoID
	case gnuRangesBase:
		return rangesBase
	}
	return ignored
}

// entry holds the fields of one debugging information entry.
type entry [fieldCount]value

type attribute struct {
	constant int64 // for formImplicitConst
	form     form
	size     uint8
	field    field
}

// abbreviation is the layout that a number of entries share.
type abbreviation struct {
	code       uint64
	attributes []attribute
	tag        dwarf.Tag
	size       int32 // of the attributes, or -1 if it varies
	children   bool
	hasCode    bool // it has lowPC or ranges
}

// abbreviations is a unit's table of them, by ascending code.
type abbreviations []abbreviation

const (
	maxAbbreviations = 1 << 16 // in one table
	maxAttributes    = 64      // in one abbreviation
)

// parseAbbreviations returns nil for a malformed table.
func parseAbbreviations(c *cursor, e encoding) abbreviations {
	var table abbreviations
	var pool []attribute
	for code := c.ULEB(); code != 0; code = c.ULEB() {
		a := abbreviation{code: code, tag: dwarf.Tag(c.ULEB()), children: c.Byte() != 0}
		if cap(pool) < maxAttributes {
			pool = make([]attribute, 0, 4*maxAttributes)
		}
		for {
			which, f := c.ULEB(), form(c.ULEB())
			if which == 0 && f == 0 {
				break
			}
			if len(pool) == maxAttributes {
				return nil
			}
			at := attribute{form: f, size: e.size(f), field: fieldOf(which)}
			if f == formImplicitConst {
				at.constant = c.SLEB()
			}
			if at.size == variable {
				a.size = -1
			} else if a.size >= 0 {
				a.size += int32(at.size)
			}
			a.hasCode = a.hasCode || at.field == lowPC || at.field == ranges
			pool = append(pool, at)
		}
		a.attributes, pool = pool, pool[len(pool):]
		table = append(table, a)
		if len(table) > maxAbbreviations {
			return nil
		}
	}
	if c.Failed {
		return nil
	}
	slices.SortFunc(table, func(a, b abbreviation) int { return compareCode(a, b.code) })
	return table
}

func compareCode(a abbreviation, code uint64) int { return cmp.Compare(a.code, code) }

func (t abbreviations) find(code uint64) *abbreviation {
	if code-1 < uint64(len(t)) && t[code-1].code == code {
		return &t[code-1]
	}
	if i, ok := slices.BinarySearchFunc(t, code, compareCode); ok {
		return &t[i]
	}
	return nil
}

// skip passes over an entry's attributes.
func (a *abbreviation) skip(c *cursor, e encoding) {
	if a.size >= 0 {
		c.Skip(uint64(a.size))
		return
	}
	for _, at := range a.attributes {
		if at.size == variable {
			e.read(c, at.form)
		} else {
			c.Skip(uint64(at.size))
		}
	}
}

// read decodes an entry's attributes.
func (a *abbreviation) read(c *cursor, e encoding, into *entry) {
	*into = entry{}
	for _, at := range a.attributes {
		switch {
		case at.size == variable:
			into[at.field] = e.read(c, at.form)
		case at.form == formImplicitConst:
			into[at.field] = value{at.form, uint64(at.constant)}
		default:
			into[at.field] = value{at.form, c.Uint(at.size)}
		}
	}
}
