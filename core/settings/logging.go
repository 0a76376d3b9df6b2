package settings

// minLogFileSize is the unit in which log files are rotated.
const minLogFileSize = 1 << 20

// Logging shapes the log of trivium run. An embedded broker writes to Config.Logger.
type Logging struct {
	// Format is text or json.
	Format string `yaml:"format"`
	// Level is debug, info, warn or error.
	Level      string           `yaml:"level"`
	Components []ComponentLevel `yaml:"components"`
	// File takes the log as well as the console, and is rotated at MaxFileSize.
	File        string `yaml:"file"`
	MaxFileSize Size   `yaml:"max-file-size"`
	// MaxFiles is how many rotated files are kept.
	MaxFiles int `yaml:"max-files"`
}

// ComponentLevel gives a part of the broker a level of its own.
type ComponentLevel struct {
	Name  string `yaml:"name"`
	Level string `yaml:"level"`
}

func (check checker) logging(logging *Logging) {
	levels := []string{"debug", "info", "warn", "error"}
	choice(check, "logging.format", &logging.Format, "text", "json")
	choice(check, "logging.level", &logging.Level, levels...)
	names := map[string]bool{}
	logging.Components = each(check, "logging.components", logging.Components, func(check checker, component *ComponentLevel) {
		choice(check, "name", &component.Name, "broker", "store", "config", "logins", "admin", "audit", "links", "cluster", "failover")
		check.unique("name", component.Name, names)
		check.that(component.Level != "", "level", "is missing; choose one of debug, info, warn, error")
		choice(check, "level", &component.Level, levels...)
	})
	check.that(logging.MaxFileSize == 0 || logging.MaxFileSize >= minLogFileSize, "logging.max-file-size", "%d is too small; give 1MiB or more", logging.MaxFileSize)
	check.that(logging.MaxFiles >= 0, "logging.max-files", "%d is too small; give 1 or more", logging.MaxFiles)
}
