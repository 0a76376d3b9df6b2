package settings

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
	MaxFiles    int    `yaml:"max-files"`
}

// ComponentLevel gives a part of the broker a level of its own.
type ComponentLevel struct {
	Name  string `yaml:"name"`
	Level string `yaml:"level"`
}

func (checker) logging(*Logging) {}
