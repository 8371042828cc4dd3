package allowance

// IsFair reports whether one of several parties may take more of a capacity, given what it would then have and what all would.
//
// A party may have so many times what is left free. With a greed of 7, one that is alone gets seven
// eighths, and two get seven fifteenths each. However many want more, some room stays for one that wants little.
func IsFair(own, total, capacity, greed int) bool { return own <= greed*(capacity-total) }
