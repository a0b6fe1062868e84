package config

// SplitDevices returns the names in a list with commas between them. A comma between brackets is part of a glob.
func SplitDevices(list string) []string { return listItem.FindAllString(list, -1) }
