package main

import "go/types"

// exposed holds the named types whose values a user's program can get at, each with the name that users know.
// That is an alias in a documented package, if there is one.
type exposed map[*types.TypeName]string

// addPackage adds all that the exported names of a package lead to.
func (e exposed) addPackage(p *types.Package) {
	for _, name := range p.Scope().Names() {
		object := p.Scope().Lookup(name)
		if !object.Exported() {
			continue
		}
		e.add(object.Type())
		_, isType := object.(*types.TypeName)
		named, isNamed := types.Unalias(object.Type()).(*types.Named)
		if isType && isNamed {
			e[named.Obj()] = p.Name() + "." + name
		}
	}
}

func (e exposed) add(t types.Type) {
	switch t := types.Unalias(t).(type) {
	case *types.Named:
		e.addNamed(t)
	case *types.Map:
		e.add(t.Key())
		e.add(t.Elem())
	case interface{ Elem() types.Type }: // A pointer, slice, array or channel.
		e.add(t.Elem())
	case *types.Struct:
		for field := range t.Fields() {
			if field.Exported() || field.Embedded() {
				e.add(field.Type())
			}
		}
	case *types.Interface:
		for method := range t.Methods() {
			e.addMethod(method)
		}
	case *types.Signature:
		// Parameters add nothing. To declare or make one, a program must name its type, or have got it from elsewhere.
		e.add(t.Results())
	case *types.Tuple:
		for v := range t.Variables() {
			e.add(v.Type())
		}
	}
}

func (e exposed) addNamed(t *types.Named) {
	for argument := range t.TypeArgs().Types() {
		e.add(argument)
	}
	name := t.Obj()
	if name.Pkg() == nil || e[name] != "" { // The type "error" has no package.
		return
	}
	e[name] = name.Pkg().Name() + "." + name.Name()
	e.add(t.Origin().Underlying())
	for method := range t.Origin().Methods() {
		e.addMethod(method)
	}
}

func (e exposed) addMethod(method *types.Func) {
	if method.Exported() {
		e.add(method.Type())
	}
}
